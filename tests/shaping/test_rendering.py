"""Without their bounds, the templates here would take hours or all the memory there is."""

import json
import signal

import psutil
import pytest

from tests.support.waiting import wait_for
from webhooks_admin.errors import Invalid, Unavailable
from webhooks_admin.shaping import template_helper
from webhooks_admin.shaping.rendering import Renderer, check_template
from webhooks_admin.shaping.template_presets import STARTING_POINTS
from webhooks_admin.shaping.templates import Rendering, TemplateFailed

ENDLESS = "{{ [1] * 99999999 == [1] * 99999999 }}"  # worked out while it is compiled, which takes no fuel


def task(template, payload=b"{}"):
    return Rendering(template, payload, "invoice.paid", "msg_1", "2026-11-07T12:00:00Z", "acme", 1 << 20, False)


def doubled(start, step, then=""):
    return f"{{% set n = namespace(v={start}) %}}{{% for _ in range(60) %}}{{% set n.v = {step} %}}{{% endfor %}}{then}"


def helpers():
    running = (child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE)
    return {child for child in running if template_helper.__name__ in child.cmdline()}


@pytest.fixture(scope="module")
def renderer():
    return Renderer()


RUNAWAYS = {
    "loops": ("{% for a in range(9999) %}{% for b in range(9999) %}x{% endfor %}{% endfor %}", "more work"),
    "repeat": ("{{ 'a' * 10**9 }}", "more work"),
    "doubling": (doubled("'ab'", "n.v ~ n.v"), "more work|more memory"),
    "width": ("{{ '%999999999d' | format(1) }}", "more work"),
    "indent": ("{{ 'a\nb' | indent(999999999) }}", "more work"),
    "join": ("{{ range(99999) | join('x' * 99999) }}", "more work|more memory"),
    "padding": ("{{ [1] | batch(10**9, 0) }}", "more work"),
    "range": ("{{ range(10**9) }}", "does not allow it"),
    "recursion": ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "does not allow it"),
    "power": ("{{ 9 ** 999999999 }}", "does not allow it"),
    "output": ("{{ 'a' * 2000000 }}", "the limit is 1,048,576"),
    # Fuel ends none of the rest.
    "tojson's indent": ("{{ [1] | tojson(indent=10**9) }}", "more memory"),
    "shared lists": (doubled("[]", "[n.v, n.v]", "{{ n.v | tojson }}"), "more memory|more time"),
    "a cycle": ("{% set n = namespace() %}{% set n.v = n %}{{ n ~ '' }}", "inside itself"),
}


@pytest.mark.parametrize(("template", "problem"), RUNAWAYS.values(), ids=list(RUNAWAYS))
def test_a_runaway_template_fails_quietly_and_the_next_one_works(renderer, template, problem, capfd):
    with pytest.raises(TemplateFailed, match=problem):
        renderer.wait_for("acme", task(template))
    assert renderer.wait_for("acme", task("{{ tenant }}")) == b"acme"
    assert capfd.readouterr().err == ""


def test_the_largest_ordinary_payload_is_within_the_budget(renderer):
    lines = [{"sku": f"sku-{number}", "price": 1.25} for number in range(28_000)]
    payload = json.dumps(lines).encode()
    assert len(payload) > 1_000_000
    assert (
        json.loads(renderer.wait_for("acme", task(STARTING_POINTS["cloudevents"].template, payload)))["data"] == lines
    )
    loop = "{% for line in payload %}{{ line.price }},{% endfor %}"
    assert renderer.wait_for("acme", task(loop, payload)) == b"1.25," * 28_000


def test_a_template_cannot_change_what_the_next_one_sees(renderer):
    assert renderer.wait_for("acme", task("{% set a = payload.pop('a') %}{{ a }}", b'{"a": 1}')) == b"1"
    assert renderer.wait_for("acme", task("{{ a is defined }} {{ payload.a }}", b'{"a": 1}')) == b"false 1"


def test_a_tenants_slow_templates_hold_up_neither_another_tenant_nor_a_web_request():
    renderer = Renderer()
    backlog = [renderer.submit("hog", task(ENDLESS)) for _ in range(200)]
    try:
        assert renderer.wait_for("acme", task("a")) == b"a"
        for _ in range(2):  # queued before the tenant was known to be costly, and after
            with pytest.raises(TemplateFailed, match="a slow one of this tenant"):
                renderer.wait_for("hog", task("a"))
        assert "more time" in backlog[0].exception().problem
        assert sum(future.running() for future in backlog) <= 1
        assert not backlog[-1].done()
    finally:
        for future in backlog:
            future.cancel()


def test_a_helper_that_is_killed_is_not_the_templates_fault():
    renderer, others = Renderer(), helpers()
    renderer.wait_for("acme", task("a"))
    [helper] = helpers() - others
    helper.send_signal(signal.SIGSTOP)
    future = renderer.submit("acme", task("a"))
    wait_for(renderer._helpers._idle.empty, "the helper to be in use")
    helper.kill()
    assert isinstance(future.exception(), Unavailable)
    assert renderer.wait_for("acme", task("a")) == b"a"


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{\n{{ payload. }}", "template: has a syntax error in line 2: "),
        (ENDLESS, "template: takes more time than is allowed."),
        ("x" * 16_385, "template: is longer than 16,384 characters."),
        ("a\0", "template: holds a NUL"),
    ],
    ids=["syntax", "endless", "long", "NUL"],
)
def test_a_template_that_cannot_be_compiled_is_refused(template, message):
    with pytest.raises(Invalid, match=message):
        check_template("careless", template)
