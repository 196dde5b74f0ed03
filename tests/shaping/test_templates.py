"""In this process, so only harmless templates. The others are in test_rendering.py."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from webhooks_admin.shaping.templates import Rendering, TemplateFailed, check_syntax, render, sends_json


def text(template, payload="{}", must_be_json=False, max_bytes=1 << 20):
    seen = payload.encode(), "invoice.paid", "msg_1", "2026-11-07T12:00:00Z", "acme"
    return render(Rendering(template, *seen, max_bytes, must_be_json)).decode()


def failure(*arguments, **options):
    with pytest.raises(TemplateFailed) as caught:
        text(*arguments, **options)
    return caught.value


def test_a_template_sees_its_message():
    template = "{{ payload.name }} {{ event_type }} {{ message_id }} {{ timestamp }} {{ tenant }}"
    assert text(template, '{"name": "<Zoë>"}') == "<Zoë> invoice.paid msg_1 2026-11-07T12:00:00Z acme"


@pytest.mark.parametrize(
    "reach",
    [
        "payload.__class__",
        "payload['__class__']",
        "payload | attr('__class__')",
        "payload.get",
        "payload.n._numbers",
        "debug",
        "max_bytes",
    ],
)
def test_a_template_sees_nothing_else(reach):
    assert text(f"{{{{ ({reach}) is defined }}}}", '{"n": 1.5}') == "false"


@pytest.mark.parametrize(
    "number",
    [
        "19.90",
        "15E-1",
        "1.2345678901234567e18",
        "1.00000000000000000001",
        "1e999",
        "1e-999",
        "1e" + "9" * 30,
        "0.10000000000000000001",
        "9" * 38,
        "9" * 60,
    ],
)
def test_a_number_comes_out_as_it_went_in(number):
    template = '{{ payload.n }} {{ payload.n | tojson }} {{ {"m": [payload.n]} | tojson }} {{ payload | tojson }}'
    assert text(template, f'{{"n":{number}}}') == f'{number} {number} {{"m": [{number}]}} {{"n": {number}}}'


def test_a_whole_number_keeps_its_value_and_lends_its_spelling_to_no_other():
    payload = '{"price": 2.00, "count": 2, "near": 9007199254740993.0, "id": 9007199254740992}'
    template = "{{ [payload.price, payload.count, payload.near, payload.id] | tojson }} {{ payload | tojson }}"
    assert text(template, payload) == f"[2, 2, 9007199254740993.0, 9007199254740992] {payload}"


def test_long_numbers_that_differ_only_at_their_ends_stay_apart():
    numbers = f"[{10**50 + 1}, {10**50 + 2}, 0.1, 0.10000000000000000001]"
    assert text("{{ payload | map('abs') | list | tojson }}", numbers) == numbers


def test_numbers_can_be_computed_with():
    assert (
        text("{{ payload.a * 2 }} {{ payload.a > 20 }} {{ payload.b + 1 }}", '{"a": 19.90, "b": 2}') == "39.8 false 3"
    )


def test_a_number_too_long_for_a_float_is_rounded_only_where_the_template_asks():
    payload = '{"n": 1.123456789012345678}'
    kept = "{{ payload.n > 100 }} {{ payload.n | round(2) }} {{ 'is ' ~ payload.n | tojson }}"
    assert text(kept, payload) == "false 1.12 is 1.123456789012345678"
    for lossy in ("payload.n * 2", "'is ' ~ payload.n", "[payload.n] | join", "payload.n | string"):
        assert "would round a number" in failure(f"{{{{ {lossy} }}}}", payload).problem


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=40)
@given(VALUES, st.sampled_from([None, 2]))
def test_tojson_writes_what_pythons_json_does(value, indent):
    value = [value]  # alone, 1.0 would be written as 1
    expected = json.dumps(value, indent=indent, ensure_ascii=False)
    assert text(f"{{{{ payload | tojson(indent={indent}) }}}}", json.dumps(value), must_be_json=True) == expected


@settings(max_examples=60)
@given(VALUES, st.sampled_from([None, 2]))
def test_tojson_writes_a_part_of_the_payload_as_it_writes_the_whole(value, indent):
    payload = f'[{json.dumps(value)}, 1.10, {10**30}, {10**50}, 1e999, [], {{}}, "\\u007f\\u001f\\u2028/"]'
    part = text(f"{{{{ payload[0] | tojson(indent={indent}) }}}}", f"[{payload}]")
    assert part == text(f"{{{{ payload | tojson(indent={indent}) }}}}", payload)


def test_half_an_emoji_does_not_fail_a_template():
    assert text("{{ payload | tojson }}", '["\\ud83d"]', must_be_json=True) == '["\\ud83d"]'
    assert set(text("{{ payload[0] }}", '["\\ud83d"]')) == {"\ufffd"}


def test_the_deepest_payload_can_be_written_out():
    assert text("{{ payload | tojson }}", deep := "[" * 256 + "]" * 256, must_be_json=True) == deep


@pytest.mark.parametrize(
    ("template", "problem"),
    [
        ("{\n{{ payload.a.b }}", "looks inside a value that this message does not have, in line 2."),
        ("{{ payload | nope }}", "uses a filter that does not exist, in line 1."),
        ("{{ payload.name + 1 }}", "applies an operation to a value that does not allow it, in line 1."),
        ("{% include payload.name %}", "asks for another template, and there are none, in line 1."),
        ("{{ payload.pop(payload.name) }}", "gives tojson or a method a value that it cannot take."),
        ("{{ 'x' * 101 }}", "makes 101 bytes, and the limit is 100."),
        ('{"a": {{ payload.name }}}', "makes a body that is not JSON."),
        ("{# nothing #}", "makes a body that is not JSON."),
    ],
)
def test_a_failure_names_its_cause_and_nothing_of_the_payload(template, problem):
    failed = failure(template, '{"name": "private"}', must_be_json=True, max_bytes=100)
    assert failed.problem.startswith(problem)
    assert "private" not in failed.problem


def test_a_syntax_error_names_its_line():
    with pytest.raises(TemplateFailed, match="syntax error in line 3"):
        check_syntax("{\n\n{% if %}")


def test_only_another_content_type_frees_the_body_from_being_json():
    assert sends_json({"X-Team": "a"})
    assert sends_json({"content-type": "Application/JSON; charset=utf-8"})
    assert not sends_json({"CONTENT-TYPE": "text/plain"})
