import json

import pytest

from webhooks_admin.errors import Invalid
from webhooks_admin.event_types.schema_check import check_against_schema
from webhooks_admin.event_types.schema_references import MAX_CHAIN
from webhooks_admin.event_types.schemas import check_schema

TREE = {"type": "array", "items": {"$ref": "#"}}


def refusal(schema, payload):
    schema = json.dumps(schema).encode()
    check_schema(schema)
    try:
        check_against_schema(payload, schema, "invoice.paid")
    except Invalid as error:
        return error
    return None


@pytest.mark.parametrize(
    ("schema", "field", "cause"),
    [
        (b'{"properties": {"a": {"type": "strng"}}}', "schema.properties.a.type", '"strng"'),
        (b'{"pattern": "("}', "schema.pattern", "regex"),
        (b'{"patternProperties": {"(": {}}}', "schema.patternProperties", "regex"),
        (b'{"items": {"$ref": "#/$defs/missing"}}', "schema", "/$defs/missing"),
        (b'{"maximum": 1e999}', "schema", "out of range"),
        (b'{"multipleOf": 0}', "schema.multipleOf", "minimum"),
        (b'"{}"', "schema", "must be a JSON object"),
        (b"[]", "schema", "must be a JSON object"),
    ],
)
def test_a_schema_that_could_not_be_used_is_refused_at_saving(schema, field, cause):
    with pytest.raises(Invalid) as refused:
        check_schema(schema)
    assert refused.value.field.startswith(field)
    assert cause in refused.value.problem


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#"},
        {"items": {"anyOf": [{"not": {"$ref": "#/items"}}]}},
        {"$defs": {"a/b c": {"$ref": "#/$defs/a~1b%20c"}}},
        {"$defs": {"a": {"$anchor": "a", "$ref": "#b"}, "b": {"$anchor": "b", "$ref": "#a"}}},
        {"$id": "urn:example:root", "if": {"$ref": "#"}},
        {"$id": "https://example.com/root", "$ref": "part", "$defs": {"a": {"$id": "part", "$ref": "root"}}},
    ],
)
def test_a_schema_that_refers_to_itself_for_the_same_value_is_refused(schema):
    with pytest.raises(Invalid, match="goes round in a circle"):
        check_schema(json.dumps(schema).encode())


def test_the_longest_chain_that_can_be_saved_survives_the_deepest_payload():
    def chain(steps):
        schema = TREE
        for _ in range(steps - 1):
            schema = {"allOf": [schema], "minItems": 0}
        return schema

    assert refusal(chain(MAX_CHAIN), b"[" * 255 + b"1" + b"]" * 255).field.startswith("payload[0][0]")
    with pytest.raises(Invalid, match="more than 64 steps"):
        refusal(chain(MAX_CHAIN + 1), b"[]")


@pytest.mark.parametrize("keyword", ["$ref", "$schema"])
def test_nothing_is_fetched(keyword, receiver, tmp_path):
    (tmp_path / "schema.json").write_text("{}")
    for url in (receiver.script("/schema.json"), (tmp_path / "schema.json").as_uri()):
        with pytest.raises(Invalid, match="Nothing is fetched"):
            check_schema(json.dumps({keyword: url}).encode())
    assert not receiver.connections


@pytest.mark.parametrize(
    ("schema", "payload"),
    [
        ({"multipleOf": 0.01}, b"19.99"),
        ({"pattern": r"^\p{L}+$"}, '"Åsa"'.encode()),
        ({"properties": {"not": {"$ref": "#"}, "$ref": {}, "id": {}}}, b'{"not": {}}'),
        ({"format": "email"}, b'"nobody"'),
        (TREE, b"[" * 256 + b"]" * 256),
    ],
    ids=["cents", "unicode class", "keywords as names", "format as a note", "deepest"],
)
def test_a_payload_that_keeps_to_the_schema_passes(schema, payload):
    assert refusal(schema, payload) is None


@pytest.mark.parametrize(
    ("schema", "payload", "field"),
    [
        ({"properties": {"a": {"items": {"type": "string"}}}}, b'{"a": ["x", 1]}', "payload.a[1]"),
        ({"maximum": 1152921506151679042}, b"1152921506151679043", "payload"),
        ({"$schema": "http://json-schema.org/draft-07/schema#", "format": "email"}, b'"nobody"', "payload"),
        ({"pattern": "^(a+)+$"}, b'"%b!"' % (b"a" * 100), "payload"),
        ({"type": "number"}, b"1e999", "payload"),
        ({"type": "number"}, b"9" * 5000, "payload"),
        ({"type": "string"}, rb'"\ud83d"', "payload"),
        ({"type": "string"}, b"[" * 256 + b"]" * 256, "payload"),
        (False, b"1", "payload"),
    ],
    ids=["path", "exact", "draft 7", "backtracking", "huge", "long", "half a pair", "deepest", "nothing"],
)
def test_any_other_payload_is_refused_with_its_path(schema, payload, field):
    assert refusal(schema, payload).field == field


def test_a_refusal_is_short_and_does_not_repeat_the_value():
    assert refusal({"type": "integer"}, b'"4111 1111"').problem == (
        'breaks the schema of invoice.paid: the value is not of type "integer".'
    )
    long_key = b'{"%b": 1}' % (b"k" * 100_000)
    assert all(len(refusal({"additionalProperties": rule}, long_key).detail) < 600 for rule in (False, TREE))
