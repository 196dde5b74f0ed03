"""Refuses a JSON Schema with a circular or very long chain of subschemas that all apply to the same value.

Such chains are made of `$ref`, `allOf` and similar keywords. The validator follows them by recursion in native code, so
a long chain that is repeated at each level of a deep payload would overflow the stack and crash the process.
"""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote, urljoin

from ..errors import Invalid

MAX_CHAIN = 64

_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_KEYWORDS_WITH_ONE_SUBSCHEMA = ("not", "if", "then", "else")
_KEYWORDS_WITH_SEVERAL_SUBSCHEMAS = ("allOf", "anyOf", "oneOf", "dependentSchemas", "dependencies")

# A subschema, with the URI that its references are relative to.
Located = tuple[str, dict[str, Any]]


def check_chains(schema: Any) -> None:
    places = dict(_places(schema, "", ["#"]))
    reached = {id(node): (base, node) for base, node in places.values()}
    for _ in range(MAX_CHAIN + 1):
        steps = (step for located in reached.values() for step in _same_value(*located, places))
        reached = {id(node): (base, node) for base, node in steps}
    if reached:
        raise Invalid(
            "schema",
            f"goes round in a circle, or through more than {MAX_CHAIN} steps of $ref, allOf and the like, "
            "without entering a property or an item.",
        )


def _places(node: Any, base: str, addresses: list[str]) -> Iterator[tuple[str, Located]]:
    """Yield each object in the schema, once for every URI by which a reference could point to it."""
    if isinstance(node, dict):
        names = [node.get("$anchor"), node.get("$dynamicAnchor")]
        if isinstance(own_id := node.get("$id", node.get("id")), str):
            uri, _, name = _absolute(base, own_id).partition("#")
            names.append(name)
            if uri != base:
                base, addresses = uri, [addresses[0], f"{uri}#"]
        anchors = [f"{base}#{name}" for name in names if name and isinstance(name, str)]
        yield from ((address, (base, node)) for address in addresses + anchors)
    for key, child in _children(node):
        step = str(key).replace("~", "~0").replace("/", "~1")
        yield from _places(child, base, [f"{address}/{step}" for address in addresses])


def _same_value(base: str, node: dict[str, Any], places: dict[str, Located]) -> Iterator[Located]:
    """Yield the subschemas that `node` applies to its own value, rather than to a property or an item of that value."""
    for keyword in node.keys() & _REFERENCES:
        if isinstance(node[keyword], str) and (target := places.get(_absolute(base, node[keyword]))):
            yield target
    inner = [node[keyword] for keyword in node.keys() & _KEYWORDS_WITH_ONE_SUBSCHEMA]
    inner += [
        child for keyword in node.keys() & _KEYWORDS_WITH_SEVERAL_SUBSCHEMAS for _, child in _children(node[keyword])
    ]
    yield from ((base, child) for child in inner if isinstance(child, dict))


def _children(node: Any) -> Iterator[tuple[Any, Any]]:
    return iter(node.items()) if isinstance(node, dict) else enumerate(node if isinstance(node, list) else ())


def _absolute(base: str, reference: str) -> str:
    uri, _, fragment = reference.partition("#")
    return f"{urljoin(base, uri) if uri else base}#{unquote(fragment)}"
