"""Turns a JSON Schema into a table of fields for people to read.

Only the common keywords are shown. The table is for display, and is never used to validate a payload.
"""

import json
from collections import deque
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

MAX_FIELDS = 200
_MAX_STEPS = 5000  # This limits the work, because references can expand a small schema into a huge one.
_MAX_SHOWN = 30  # A field shows at most this many types, values or rules.
_LONGEST_TEXT = 500

_RULES = {
    "format": "format",
    "pattern": "matches",
    "minimum": "at least",
    "exclusiveMinimum": "above",
    "maximum": "at most",
    "exclusiveMaximum": "below",
    "multipleOf": "a multiple of",
    "minLength": "length at least",
    "maxLength": "length at most",
    "minItems": "items at least",
    "maxItems": "items at most",
    "default": "by default",
}


@dataclass
class Field:
    """One row of the table: the combined rules of all subschemas that apply at one path of the payload.

    In `path`, `[]` stands for any item of an array, and `*` for any property that the schema does not name.
    """

    path: str
    required: bool = False  # The field must be present whenever its parent is present.
    types: list[str] = field(default_factory=list)
    description: str = ""
    values: list[str] = field(default_factory=list)  # These are the allowed values, each written as JSON.
    rules: dict[str, list[str]] = field(default_factory=dict)  # Each key is a label such as "at least".
    deprecated: bool = False
    same_as: str | None = None  # In a recursive schema, this is the path of the enclosing field with the same shape.


@dataclass(frozen=True)
class FieldTable:
    fields: list[Field]
    whole: bool  # This is False if the schema was too large to show completely.


class _Number(str):
    """A JSON number that is kept as its original text, because converting it to a float could round it."""


@dataclass(frozen=True)
class _Part:
    """A subschema, with information about how the walk through the schema reached it."""

    schema: Any
    certain: bool  # This is False if the subschema is one of several alternatives, so it may not apply.
    # This maps the `id()` of each enclosing `$ref` target to the path where it applied, to detect recursion.
    within: dict[int, str]


def field_table(document: bytes) -> FieldTable:
    walk = _Walk(json.loads(document, parse_int=_Number, parse_float=_Number))
    walk.visit("", [_Part(walk.root, True, {id(walk.root): ""})], required=True)
    top, *inner = walk.fields
    # The payload itself gets no row if the schema says only that it is an object.
    plain = set(top.types) <= {"object"} and not (top.description or top.values or top.rules)
    return FieldTable(inner if plain else walk.fields, walk.whole)


class _Walk:
    def __init__(self, root: Any) -> None:
        self.root = root
        self.fields: list[Field] = []
        self.whole = True
        self._steps = 0

    def visit(self, path: str, parts: list[_Part], *, required: bool) -> None:
        row = Field(path, required)
        self.fields.append(row)
        children: dict[str, list[_Part]] = {}
        needed: set[str] = set()
        for part in self._expanded(row, parts):
            _describe(row, part)
            for step, schema in _children(part.schema):
                children.setdefault(step, []).append(_Part(schema, part.certain, part.within))
            for name in _listed(part.schema.get("required")):
                children.setdefault(f".{name}", [])
                needed.update([f".{name}"] if part.certain else [])
        for step, inner in children.items():
            if len(self.fields) > MAX_FIELDS:
                self.whole = False
                return
            self.visit(_truncated(path + step if path else step.removeprefix(".")), inner, required=step in needed)

    def _expanded(self, row: Field, parts: list[_Part]) -> list[_Part]:
        """Return `parts` and the subschemas that they apply to the same value, through keywords such as `$ref`."""
        found, waiting = [], deque(parts)
        while waiting and self._steps < _MAX_STEPS:
            self._steps += 1
            if not isinstance(schema := (part := waiting.popleft()).schema, dict):
                continue
            found.append(part)
            if isinstance(reference := schema.get("$ref"), str):
                if (target := self._resolve(reference)) is None:
                    _add(row.rules.setdefault("see", []), _truncated(reference))
                elif id(target) in part.within:
                    row.same_as = part.within[id(target)]
                else:
                    waiting.append(_Part(target, part.certain, {**part.within, id(target): row.path}))
            for keyword in ("allOf", "anyOf", "oneOf"):
                certain = part.certain and keyword == "allOf"
                waiting.extend(_Part(one, certain, part.within) for one in _listed(schema.get(keyword)))
            waiting.extend(_Part(schema[keyword], False, part.within) for keyword in ("then", "else") & schema.keys())
        self.whole = self.whole and not waiting
        return found

    def _resolve(self, reference: str) -> Any:
        """Return the subschema that a `$ref` points to, or None if it is not a JSON Pointer into this schema."""
        start, *steps = unquote(reference).split("/")
        node = self.root if start == "#" else None
        for step in steps:
            inside = {str(index): item for index, item in enumerate(node)} if isinstance(node, list) else node
            node = inside.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(inside, dict) else None
        return node


def _children(schema: dict[str, Any]) -> list[tuple[str, Any]]:
    properties, items = schema.get("properties"), schema.get("items")
    found = [(f".{name}", inner) for name, inner in (properties if isinstance(properties, dict) else {}).items()]
    found += [(f"[{index}]", inner) for index, inner in enumerate(_listed(schema.get("prefixItems", items)))]
    rest = (("[]", items), (".*", schema.get("additionalProperties")))
    return [(step, inner) for step, inner in found if inner is not False] + [
        (step, inner) for step, inner in rest if inner and isinstance(inner, dict)
    ]


def _describe(row: Field, part: _Part) -> None:
    schema = part.schema
    for name in _listed(schema.get("type")) or filter(None, [schema.get("type")]):
        _add(row.types, _truncated(str(name)))
    values = [schema["const"]] if "const" in schema else _listed(schema.get("enum"))
    for value in values[: _MAX_SHOWN + 1]:
        _add(row.values, _written(value))
    for keyword, words in _RULES.items():
        if keyword in schema:
            text = schema[keyword] if keyword in ("format", "pattern") else _written(schema[keyword])
            _add(row.rules.setdefault(words, []), _truncated(str(text)))
    row.description = row.description or _truncated(str(schema.get("description") or ""))
    row.deprecated = row.deprecated or (part.certain and schema.get("deprecated") is True)


def _add(shown: list[str], entry: str) -> None:
    if entry not in shown and len(shown) <= _MAX_SHOWN:
        shown.append(entry if len(shown) < _MAX_SHOWN else "…")


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _written(value: Any) -> str:
    if isinstance(value, list | dict) and value:
        return "[…]" if isinstance(value, list) else "{…}"
    return _truncated(value if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False))


def _truncated(text: str) -> str:
    # JSON can contain a lone surrogate, which cannot be encoded in an HTML page.
    return text[:_LONGEST_TEXT].encode(errors="replace").decode() + "…" * (len(text) > _LONGEST_TEXT)
