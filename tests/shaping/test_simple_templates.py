import json

import pytest

from webhooks_admin.shaping.simple_templates import is_cheap, is_simple, max_output
from webhooks_admin.shaping.template_presets import STARTING_POINTS
from webhooks_admin.shaping.templates import Rendering, render


@pytest.mark.parametrize(
    "template",
    [
        STARTING_POINTS["cloudevents"].template,
        "text alone",
        """{"a": {"b": {{payload.lines[0]['unit price']|tojson}} }}""",
        "{{- tenant ~ '/' ~ payload.id -}}",
    ],
)
def test_a_template_that_only_inserts_values_is_simple(template):
    assert is_simple(template)


@pytest.mark.parametrize(
    "template",
    [
        "{% for a in payload %}{% endfor %}",
        "{# {{ ' #}{% set a = 1 %}{# ' }} #}",
        "{{ payload | tojson | tojson }}",
        "{{ payload | tojson(indent=99999999) }}",
        "{{ payload.a * 99999999 }}",
        "{{ payload.a == payload.b }}",
        "{{ payload.a.ljust(99999999) }}",
        "{{ payload[payload.a] }}",
        "{{ range }}",
        "{{{ 'a': 1 }}}",
        r"""{{ "\" }}" * 99999999 ~ "" }}""",
        "{{ ((payload)) }}",
        "{{ payload" + " ~ payload" * 9 + " }}",
        "{{ payload" + ".a" * 9 + " }}",
        "{{ tenant }}" * 200,
    ],
)
def test_any_other_template_is_not_simple(template):
    assert not is_simple(template)


@pytest.mark.parametrize(
    ("uses", "payload", "expected"),
    [
        (1, [1] * 1000, True),
        (3, [1] * 1000, False),
        (1, "x" * 30_000, True),
        (3, "x" * 30_000, False),
        (0, "x" * 70_000, False),
    ],
    ids=lambda value: str(value)[:5],
)
def test_the_payload_counts_once_for_each_use(uses, payload, expected):
    rendering = Rendering(
        "{{ payload }}" * uses, json.dumps(payload).encode(), "a", "msg_1", "", "acme", 1 << 20, False
    )
    assert is_cheap(rendering) is expected


@pytest.mark.parametrize("payload", ['["","",""]', "[1,1,1,1]", '["\\\\\\ud83d"]', "[1e14]"])
def test_a_simple_template_makes_no_more_than_its_bound(payload):
    payload = f"[{','.join([payload] * 500)}]".encode()
    for template in (
        "{{ (payload ~ payload) | tojson }}",
        "{{ payload[0][0] }}",
        "{{ '\x01\x01' | tojson }}{{tenant}}",
    ):
        body = render(Rendering(template, payload, "a", "msg_1", "", "t" * 255, 1 << 20, False))
        assert len(body) <= max_output(template, len(payload), 1 << 20) < 1 << 20


def test_any_other_template_may_make_as_much_as_the_limit():
    assert max_output("{{ 'a' * payload }}", 1, 1 << 20) == 1 << 20
