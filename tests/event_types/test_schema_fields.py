import json

from hypothesis import given
from hypothesis import strategies as st

from webhooks_admin.event_types.schema_fields import MAX_FIELDS, Field, field_table


def rows(schema):
    return {field.path: field for field in field_table(json.dumps(schema).encode()).fields}


def test_nested_and_referenced_fields_get_their_paths_in_the_schemas_order():
    line = {"type": "object", "required": ["sku"], "properties": {"sku": {"type": "string", "pattern": "^A"}}}
    found = rows(
        {
            "type": "object",
            "required": ["lines", "id"],
            "properties": {
                "lines": {"type": "array", "items": {"$ref": "#/$defs/a~1line", "description": "Sold."}},
                "state": {"type": ["string", "null"], "enum": ["paid", None], "deprecated": True},
                "meta": {"additionalProperties": {"type": "string"}},
                "never": False,
            },
            "$defs": {"a/line": line},
        }
    )

    assert list(found.values()) == [
        Field("lines", True, ["array"]),
        Field("lines[]", False, ["object"], "Sold."),
        Field("lines[].sku", True, ["string"], rules={"matches": ["^A"]}),
        Field("state", False, ["string", "null"], values=['"paid"', "null"], deprecated=True),
        Field("meta"),
        Field("meta.*", False, ["string"]),
        Field("id", True),
    ]


def test_a_field_of_only_one_alternative_is_not_called_required():
    card, bank = ({"required": [name], "properties": {"kind": {"const": name}}} for name in ("card", "bank"))
    found = rows({"allOf": [{"required": ["kind"]}], "oneOf": [card, bank]})

    assert {path: field.required for path, field in found.items()} == {"kind": True, "card": False, "bank": False}
    assert found["kind"].values == ['"card"', '"bank"']


def test_a_payload_that_is_no_object_has_a_row_and_numbers_stay_as_written():
    [field] = field_table(b'{"type": "number", "maximum": 1152921506151679042.10}').fields
    assert field == Field("", True, ["number"], rules={"at most": ["1152921506151679042.10"]})


def test_a_recursive_field_names_the_one_that_it_repeats():
    node = {"properties": {"children": {"items": {"$ref": "#/$defs/node"}}, "whole": {"$ref": "#"}}}
    found = rows({"properties": {"tree": {"$ref": "#/$defs/node"}}, "$defs": {"node": node}})

    assert {path: field.same_as for path, field in found.items() if field.same_as is not None} == {
        "tree.children[]": "tree",
        "tree.whole": "",
    }


def test_a_small_schema_that_stands_for_a_huge_one_is_cut_short():
    for double in (lambda one: {"properties": {"a": one, "b": one}}, lambda one: {"anyOf": [one, one]}):
        levels = {str(level): double({"$ref": f"#/$defs/{level + 1}"}) for level in range(60)}
        table = field_table(json.dumps({"$ref": "#/$defs/0", "$defs": levels}).encode())
        assert not table.whole
        assert len(table.fields) <= MAX_FIELDS


KEYWORDS = "type properties items prefixItems required enum const $ref allOf oneOf then default format description"


@given(
    st.recursive(
        st.sampled_from([None, True, False, 1, 0.5, "", "#", "#/items", "#/allOf/0", "#x", "object", "\ud800"]),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYWORDS.split()), inner),
        max_leaves=12,
    )
)
def test_any_document_gives_a_table_of_text(schema):
    assert json.dumps([vars(field) for field in rows(schema).values()], ensure_ascii=False).encode()
