"""Refuses a JSON Schema that hands one value from subschema to subschema for too long, or for ever.

The validator recurses natively, so a long chain, repeated at each level of a deep payload, would overflow its stack.
"""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote, urljoin

from ..errors import Invalid

MAX_CHAIN = 64

_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_ONE = ("not", "if", "then", "else")
_SEVERAL = ("allOf", "anyOf", "oneOf", "dependentSchemas", "dependencies")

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
    """Each object in the document, under every address that a reference can give it."""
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
    """The subschemas that `node` applies to the very value that it is applied to."""
    for keyword in node.keys() & _REFERENCES:
        if isinstance(node[keyword], str) and (target := places.get(_absolute(base, node[keyword]))):
            yield target
    inner = [node[keyword] for keyword in node.keys() & _ONE]
    inner += [child for keyword in node.keys() & _SEVERAL for _, child in _children(node[keyword])]
    yield from ((base, child) for child in inner if isinstance(child, dict))


def _children(node: Any) -> Iterator[tuple[Any, Any]]:
    return iter(node.items()) if isinstance(node, dict) else enumerate(node if isinstance(node, list) else ())


def _absolute(base: str, reference: str) -> str:
    uri, _, fragment = reference.partition("#")
    return f"{urljoin(base, uri) if uri else base}#{unquote(fragment)}"
