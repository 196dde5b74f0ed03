"""No method of Python's stands in for a missing key, and none of its spellings reaches a body."""

import json
from xml.etree.ElementTree import fromstring

import minijinja
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.shaping.test_templates import failure, text
from webhooks_admin.shaping.template_source import SPELL, plan_rewriting

PAYLOAD = '{"null": null, "yes": true, "list": [false, null, "a"], "object": {"a": null, "b": true}}'
METHODS = sorted(name for name in {*dir(dict), *dir(list)} if not name.startswith("_"))


@pytest.mark.parametrize(
    "lookup",
    [
        "payload.NAME is defined",
        "payload['NAME'] is defined",
        "payload[payload.key] is defined",
        "payload.rows.NAME is defined",
        "payload.rows[0].NAME is defined",
        "payload.get('rows')[0].NAME is defined",
        "(payload.values() | first).NAME is defined",
        "(payload.items() | first)[1].NAME is defined",
        "payload | attr(payload.key) is defined",
        "payload.rows | selectattr(payload.key) | length > 0",
        "payload.rows | selectattr('NAME') | list | length > 0",
        "payload.rows | rejectattr('NAME', 'undefined') | list | length > 0",
        "[payload] | selectattr('rows.NAME', 'defined') | list | length > 0",
        "[payload] | selectattr('key', 'in', payload) | list | length > 0",
        "payload.rows | map(attribute=payload.key) | first is defined",
        "payload.rows | join(attribute=payload.key) != ''",
        "payload.key in payload",
        "payload.key is in payload",
        "('{0.' ~ payload.key ~ '}').format(dict(payload, **{payload.key: ''})) != ''",
    ],
)
def test_a_key_named_like_a_method_is_missing_like_any_other(lookup):
    for name in METHODS:
        payload = json.dumps({"rows": [{"id": 7}], "key": name})
        assert text("{{ " + lookup.replace("NAME", name) + " }}", payload) == "false", name


def test_selecting_by_a_literal_key_needs_no_hiding_of_methods():
    template = "{{ payload.rows | selectattr('a.b', 'eq', 1) | list | length }}"
    assert not plan_rewriting(template).may_look_up_a_method
    assert text(template, '{"rows": [{"a": {"b": 1}}, {"a": {"b": 2}}]}') == "1"


def test_such_a_key_is_found_where_it_exists_and_methods_can_still_be_called():
    template = "{{ payload.items }}|{% for key, value in payload.items() %}{{ key }}={{ value }}{% endfor %}"
    assert text(template, '{"items": [1]}') == "[1]|items=[1]"
    assert text(template, '{"id": 7}') == "|id=7"
    assert text("{{ payload.get }}{{ payload.get('a', 2) }} {{ payload.b.count(1) }}", '{"b": [1, 1]}') == "2 2"


@pytest.mark.parametrize(
    "route",
    [
        "{{ X }}",
        "{{ '' ~ X }}",
        "{{- X ~ '' -}}",
        "{{ (X if true else 1) ~ payload.missing }}",
        "{{ X | string }}",
        "{{ X | safe | trim }}",
        "{{ X | lower }}",
        "{{ X | replace('#', '') }}",
        "{{ '#' | replace('#', X) }}",
        "{{ [X] | join(', ') }}",
        "{{ ['', ''] | join(X) }}",
        "{{ [{'a': X}] | join(attribute='a') }}",
        "{{ ''.join([X]) }}",
        "{{ [X] | map('string') | first }}",
        "{{ ['#'] | map('replace', '#', X) | first }}",
        "{{ '%s' | format(X) }}",
        "{{ '%(a)s' | format({'a': X}) }}",
        "{{ '{}'.format(X) }}",
        "{{ '{}'.format(*[X]) }}",
        "{{ '{a}'.format(a=X) }}",
        "{% set a = '' ~ X %}{{ a }}",
        "{% set a %}{{ X }}{% endset %}{{ a }}",
        "{% for a in [X ~ ''] %}{{ a }}{% endfor %}",
        "{% macro m(a) %}{{ a ~ '' }}{% endmacro %}{{ m(X) }}",
        "{% filter replace('#', X) %}#{% endfilter %}",
    ],
)
def test_a_value_becomes_the_same_text_by_every_route(route):
    for value, expected in [
        ("payload.null", ""),
        ("none", ""),
        ("payload.yes", "true"),
        ("(1 > 2)", "false"),
        ("payload.list", '[false, null, "a"]'),
        ("payload.object", '{"a": null, "b": true}'),
        ("[(true, 'a'), {none: 1}]", '[[true, "a"], {"null": 1}]'),
        ("payload.object.items()", '[["a", null], ["b", true]]'),
    ]:
        assert text(route.replace("X", value), PAYLOAD) == expected, value


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("payload.object | urlencode", "b=true"),
        ("{true: [none]} | urlencode", "true=%5Bnull%5D"),
        ("payload.list | e", "[false, null, &quot;a&quot;]"),
        ("payload.object | pprint", '{\n  "a": null,\n  "b": true\n}'),
        ("payload.yes is defined ~ '!'", "true!"),
        ("'!' ~ 6 is divisibleby 3 ~ none", "!true"),
        ("'%.2f' | format(1.5)", "1.50"),
    ],
)
def test_other_filters_and_tests_spell_as_json_does(expression, expected):
    assert text(f"{{{{ {expression} }}}}", PAYLOAD) == expected


def test_what_cannot_be_spelled_fails_the_template():
    assert "too large to write" in failure("{{ payload * 1e300 }}", "1e300").problem
    assert "in quotes, as in map('upper')" in failure("{{ [true] | map(payload) | list }}", '"upper"').problem


def test_text_that_only_looks_like_an_expression_is_left_alone():
    template = "a ~ b | e {# {{ a ~ #}{% raw %}{{ a ~ b }}{% endraw %} {{ '}} ~ \\' None' ~ {'a': {'b': true}} }}"
    assert text(template) == """a ~ b | e {{ a ~ b }} }} ~ ' None{"a": {"b": true}}"""
    assert failure("{{ true ~\n none }}\n{{ payload.a.b ~ '' }}").problem.endswith("in line 3.")


def joined(*parts):
    return st.tuples(*(st.just(part) if isinstance(part, str) else part for part in parts)).map("".join)


EXPRESSIONS = st.recursive(
    st.sampled_from(["n", "2", "1.5", "'a'", "'a' 'b'", "o.a", "o['a']", "true", "none", "l[0]", "l[1:]", "-n"]),
    lambda inner: st.one_of(
        joined(inner, " ~ ", inner),
        joined(
            inner, st.sampled_from([f" {sign} " for sign in ["~", "*", "+", "-", "//", "==", "and", "or", "in"]]), inner
        ),
        joined(inner, st.sampled_from([" not in ", " is eq ", " is not ne ", " if n else "]), inner),
        joined(inner, st.sampled_from([" | upper", "|string", " | default(1)", " is defined", " is not none"])),
        joined("(", inner, ")"),
        joined("(not ", inner, ")"),
        joined("[", inner, ", ", inner, "] | join('-')"),
        joined("'%s' | format(", inner, ")"),
    ),
    max_leaves=6,
)


@settings(max_examples=200)
@given(EXPRESSIONS)
def test_rewriting_changes_nothing_but_the_spelling(expression):
    """With a filter that spells nothing differently, the engine gives the same result for both templates."""

    def result(template):
        engine = minijinja.Environment(filters={SPELL: lambda value: value})
        try:
            return engine.render_str(template, n=3, o={"a": "x"}, l=[4, 5]).replace(".0", "")
        except minijinja.TemplateError as error:
            return error.kind

    template = f"{{{{ {expression} }}}}"
    if (expected := result(template)) != "SyntaxError":
        assert result(plan_rewriting(template).applied_to(template)) == expected


def test_xml_is_escaped_with_e():
    name = """<a href="x">Tom & Jerry's</a> ]]>"""
    shop = fromstring(
        text('<shop name="{{ payload.name | e }}">{{ payload.name | e }}</shop>', json.dumps({"name": name}))
    )
    assert (shop.get("name"), shop.text) == (name, name)
