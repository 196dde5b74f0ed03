"""Turns msgspec types into JSON Schemas, written so that client generators read them correctly by default."""

import json
from typing import Any

import msgspec

Json = dict[str, Any]

_REFERENCE = "#/components/schemas/{name}"


class Schemas:
    """Collects the named schemas that the operations refer to."""

    def __init__(self) -> None:
        self.named: Json = {}

    def of(self, shape: Any) -> Json:
        schema, named = _components(shape)
        self._add(named)
        return self._explicit(schema)

    def of_fields(self, shape: type) -> Json:
        """Return the schema of each field of `shape`, with its default. The shape itself gets no name."""
        _, named = _components(shape)
        fields = named.pop(shape.__name__)["properties"]
        self._add(named)
        return {name: self._explicit(schema) for name, schema in fields.items()}

    def _add(self, named: Json) -> None:
        for name, schema in named.items():
            self._name(name, self._enum(schema) if "enum" in schema else self._object(schema))

    def _name(self, name: str, schema: Json) -> None:
        if self.named.setdefault(name, schema) != schema:
            raise TypeError(f"Two different types of the API are named {name}.")

    def _enum(self, schema: Json) -> Json:
        # Without a type, the Go generator makes an enum `any`.
        return {"title": schema["title"], "type": "string", "enum": sorted(schema["enum"])}

    def _object(self, schema: Json) -> Json:
        fields = {name: self._explicit(field) for name, field in schema["properties"].items()}
        optional = {name: _optional(field) for name, field in fields.items() if name not in schema["required"]}
        return schema | {"properties": fields | optional}

    def _explicit(self, schema: Json) -> Json:
        """Spell out what JSON Schema implies, but what generators would guess wrongly."""
        schema = dict(schema)
        if "enum" in schema and "title" in schema:
            # Every field with these words then has the same type, so an answer's value can be passed to a filter.
            self._name(schema["title"], self._enum(schema))
            schema["$ref"] = _REFERENCE.format(name=schema.pop("title"))
            del schema["enum"], schema["type"]
        if "items" in schema:
            schema["items"] = self._explicit(schema["items"])
        if "anyOf" in schema:
            schema["anyOf"] = [self._explicit(option) for option in schema["anyOf"]]
            # Generators make a field's comment only from the outer description.
            if description := schema["anyOf"][0].pop("description", None):
                schema.setdefault("description", description)
        if "object" in _types(schema):
            schema.setdefault("additionalProperties", True)  # In TypeScript, the object would have to be empty.
        if "number" in _types(schema):
            schema["format"] = "double"
        if "integer" in _types(schema) and "maximum" not in schema:
            schema["format"] = "int64"  # A count of bytes can outgrow 32 bits.
        return schema


def _components(shape: Any) -> tuple[Json, Json]:
    (schema,), named = msgspec.json.schema_components([shape], ref_template=_REFERENCE)
    return schema, named


def _types(schema: Json) -> list[str]:
    types = schema.get("type", [])
    return [types] if isinstance(types, str) else types


def _optional(field: Json) -> Json:
    """Describe a field that may be left out, so that a generated client does leave it out."""
    field = dict(field)
    # The TypeScript generator requires every field that has a default, so only the description names it.
    if (default := field.pop("default", None)) is not None:
        field["description"] = f"{field.get('description', '')} Default: `{json.dumps(default)}`.".lstrip()
    # The Go generator would send null for each field that is not set, and in an update null clears the field.
    if any("null" in _types(option) for option in field.get("anyOf", [field])):
        field["x-omitempty"] = True
    return field
