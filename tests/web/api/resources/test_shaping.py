"""An endpoint's `ordered`, `filter` and `template`, and the examples of docs/shaping.md."""

import re

import pytest

from tests.support.engine import Engine
from tests.support.installation import CHECKOUT
from tests.support.network.receiver import respond
from webhooks_admin.shaping import filters, templates
from webhooks_admin.shaping.rendering import renderer
from webhooks_admin.shaping.template_presets import STARTING_POINTS

pytest_plugins = ["tests.support.network.wire"]

MANUAL = (CHECKOUT / "docs" / "shaping.md").read_text()


def example(heading):
    """The section's first block of code, and the rows of the table that follows it."""
    code, table = re.search(rf"(?s)## {heading}\n.*?```\w+\n(.*?)\n```\n\n(.*?)\n\n", MANUAL).groups()
    rows = re.findall(r"(?m)^\| `(.*?)` \| `?(.*?)`? \|$", table)
    assert len(rows) == table.count("\n") - 1
    return code, rows


def publish(api, payload):
    return api.post("messages", f'{{"event_type": "invoice.paid", "payload": {payload}}}'.encode(), 202)


def test_the_manuals_message_waits_for_the_one_before_it(api):
    message = re.search(r"(?s)## Order\n.*?```json\n(.*?)\n```", MANUAL)[1].encode()
    api.add_endpoint(ordered=True)
    first, _ = (api.post("messages", message, 202) for _ in range(2))
    keyless = publish(api, "1")
    assert {claim.message_id for claim in Engine(api.store).claim()} == {first["id"], keyless["id"]}


def test_the_manuals_filter_matches_what_it_says(api):
    wanted, rows = example("Filters")
    api.post("endpoints", f'{{"url": "http://127.0.0.1/", "filter": {wanted}}}'.encode(), 201)
    assert [(payload, "yes" if publish(api, payload)["deliveries"] else "no") for payload, _ in rows] == rows


def test_the_manuals_template_makes_what_it_says(make_api, wire, receiver):
    api = make_api(total_timeout=50)  # as the wire has it
    engine = Engine(api.store)
    template, rows = example("Templates")
    api.add_endpoint(url=receiver.script("/hook", respond()), template=template)
    for payload, _ in rows:
        publish(api, payload)
        assert wire.run(wire.attempt(*engine.claim())).error_message is None
    assert [request.body.decode() for request in receiver.wait_for(len(rows))] == [body for _, body in rows]


def test_the_manual_names_every_operator_starting_point_and_limit():
    assert set(re.findall(r"`(\$\w+)`", MANUAL)) == set(filters.OPERATORS)
    for point in STARTING_POINTS.values():
        assert re.search(rf"(?m)^\| {point.title} \|.*{re.escape(point.content_type or '')}", MANUAL)
    assert f"{filters.MAX_FILTER_BYTES:,} bytes without its spacing, {filters.MAX_FILTER_DEPTH} levels" in MANUAL
    assert f"{filters.MAX_CONDITIONS} conditions" in MANUAL
    assert f"{templates.MAX_TEMPLATE_LENGTH:,} characters" in MANUAL


def test_both_are_shown_as_saved_kept_when_left_out_and_emptied(api):
    endpoint = api.add_endpoint(template="{{ payload | tojson }}")
    path, exact = f"endpoints/{endpoint['id']}", b'"filter":{"n":0.10000000000000000001}'
    assert endpoint["filter"] is None
    assert exact in api.send("PATCH", path, b"{%b}" % exact).body
    kept = api.send("PATCH", path, {"description": "New"})
    assert (exact in kept.body, kept.json["template"]) == (True, "{{ payload | tojson }}")
    for empty in ({"filter": None, "template": None}, {"filter": {}, "template": " "}):
        api.call("PATCH", path, {"filter": {"a": 1}, "template": "1"})
        emptied = api.call("PATCH", path, empty)
        assert (emptied["filter"], emptied["template"]) == (None, None)


@pytest.mark.parametrize("backend", ["sqlite"])
def test_a_bad_one_is_refused_with_its_cause_and_changes_nothing(api):
    endpoint = api.add_endpoint(filter={"a": 1})
    for body, detail in [
        ({"filter": {"total": {"$gteq": 1}}}, "filter.total: '$gteq' is not one of"),
        ({"filter": '{"a": 1}'}, "filter: must be a JSON object"),
        (b'{"filter": {"a": "\xff"}}', "filter: is not UTF-8"),
        ({"template": "{\n{% for %}"}, "template: has a syntax error in line 2"),
        ({"template": {"text": "a"}}, "template: expected str"),
    ]:
        assert api.call("PATCH", f"endpoints/{endpoint['id']}", body, 422)["detail"].startswith(detail)
    assert api.get(f"endpoints/{endpoint['id']}")["filter"] == {"a": 1}


def test_a_template_is_compiled_once_while_others_commit(api, monkeypatch, backend):
    published, wait = [], renderer.wait_for
    monkeypatch.setattr(renderer, "wait_for", lambda *task: published.append(api.publish()) or wait(*task))
    api.add_endpoint(template=f"{{# seen nowhere else on {backend} #}}1")
    assert len(published) == 1


def test_a_batch_is_filtered_message_by_message(api):
    api.add_endpoint(filter={"n": {"$gt": 1}})
    messages = [{"tenant": "acme", "event_type": "a", "payload": {"n": n}} for n in (2, 1, 3)]
    answer = api.post("/messages/batch", {"messages": messages}, 202)
    assert [len(message["deliveries"]) for message in answer["data"]] == [1, 0, 1]
