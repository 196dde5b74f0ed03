"""A JSON Schema as the rows of a table, for people. It shows the common keywords and decides nothing."""

import json
from collections import deque
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

MOST_FIELDS = 200
_MOST_STEPS = 5000  # references let a small schema stand for a huge one
_MOST_SHOWN = 30  # of a field's types, values or rules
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
    """What all the subschemas that apply at one path say. `[]` in it is any item, and `*` any other property."""

    path: str
    required: bool = False  # whenever its parent is there
    types: list[str] = field(default_factory=list)
    description: str = ""
    values: list[str] = field(default_factory=list)  # as JSON
    rules: dict[str, list[str]] = field(default_factory=dict)  # by the words that go before them
    deprecated: bool = False
    same_as: str | None = None  # the path of an enclosing field whose shape it repeats


@dataclass(frozen=True)
class FieldTable:
    fields: list[Field]
    whole: bool  # False if it was cut short


class _Number(str):
    """As it was written, since a float would round it."""


@dataclass(frozen=True)
class _Part:
    """A subschema, and how it was reached."""

    schema: Any
    certain: bool  # False inside one of several alternatives
    within: dict[int, str]  # the referenced subschemas that enclose it, each with the path at which it applied


def field_table(document: bytes) -> FieldTable:
    walk = _Walk(json.loads(document, parse_int=_Number, parse_float=_Number))
    walk.visit("", [_Part(walk.root, True, {id(walk.root): ""})], required=True)
    top, *inner = walk.fields
    # The payload itself needs no row when it is the usual object.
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
            if len(self.fields) > MOST_FIELDS:
                self.whole = False
                return
            self.visit(_cut(path + step if path else step.removeprefix(".")), inner, required=step in needed)

    def _expanded(self, row: Field, parts: list[_Part]) -> list[_Part]:
        """With every subschema that they apply to the same value."""
        found, waiting = [], deque(parts)
        while waiting and self._steps < _MOST_STEPS:
            self._steps += 1
            if not isinstance(schema := (part := waiting.popleft()).schema, dict):
                continue
            found.append(part)
            if isinstance(reference := schema.get("$ref"), str):
                if (target := self._resolve(reference)) is None:
                    _add(row.rules.setdefault("see", []), _cut(reference))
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
        """None unless it is a JSON Pointer into this document."""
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
        _add(row.types, _cut(str(name)))
    values = [schema["const"]] if "const" in schema else _listed(schema.get("enum"))
    for value in values[: _MOST_SHOWN + 1]:
        _add(row.values, _written(value))
    for keyword, words in _RULES.items():
        if keyword in schema:
            text = schema[keyword] if keyword in ("format", "pattern") else _written(schema[keyword])
            _add(row.rules.setdefault(words, []), _cut(str(text)))
    row.description = row.description or _cut(str(schema.get("description") or ""))
    row.deprecated = row.deprecated or (part.certain and schema.get("deprecated") is True)


def _add(shown: list[str], entry: str) -> None:
    if entry not in shown and len(shown) <= _MOST_SHOWN:
        shown.append(entry if len(shown) < _MOST_SHOWN else "…")


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _written(value: Any) -> str:
    if isinstance(value, list | dict) and value:
        return "[…]" if isinstance(value, list) else "{…}"
    return _cut(value if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False))


def _cut(text: str) -> str:
    # JSON can hold half of a surrogate pair, which no page can.
    return text[:_LONGEST_TEXT].encode(errors="replace").decode() + "…" * (len(text) > _LONGEST_TEXT)
