import logging

import pytest
from sqlalchemy import event

from tests.support.engine import OK
from webhooks_admin.db.models import MessageTag
from webhooks_admin.db.pipeline import Reply
from webhooks_admin.retention.pruning import prune

TRACE = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"

on_sqlite = pytest.mark.parametrize("backend", ["sqlite"])


def publish(api, *tags, status=202, path="messages", **headers):
    return api.post(path, {"event_type": "a", "payload": 1, "tags": tags}, status, headers)


def test_a_tag_finds_its_tenants_messages_and_their_deliveries(api):
    api.add_endpoint()
    first = publish(api, " order-8812", "eu", "", "eu", 'Größe "1" #%')
    entry = {"tenant": "acme", "event_type": "a", "payload": 1}
    batch = [entry | {"tags": ["eu", "order-88120"]}, entry | {"tags": None}, entry | {"tenant": "b", "tags": ["eu"]}]
    second, untagged, _ = api.post("/messages/batch", {"messages": batch}, 202)["data"]

    assert (first["tags"], untagged["tags"]) == (["order-8812", "eu", 'Größe "1" #%'], [])
    assert [api.get(f"messages/{message['id']}") for message in (first, untagged)] == [first, untagged]
    assert api.ids("messages?tag=order-8812") == [first["id"]]
    assert api.ids("messages?tag=Gr%C3%B6%C3%9Fe%20%221%22%20%23%25") == [first["id"]]
    assert api.ids("messages?tag=eu") == api.ids("deliveries?tag=eu", "message_id") == [second["id"], first["id"]]
    assert api.ids("messages?tag=EU") == []


@on_sqlite
def test_bad_tags_are_refused(api):
    for tags in (map(str, range(11)), ["x" * 129], ["a\nb"], ["a\0"]):
        assert publish(api, *tags, status=422)["field"] == "tags"
    assert api.get("messages?tag=a%00", 422)["field"] == "tag"
    assert api.ids("messages") == []


def test_a_repeat_keeps_the_first_tags_and_they_go_with_their_message(api, engine, clock):
    first, repeat = (publish(api, tag, **{"Idempotency-Key": "k"}) for tag in ("a", "b"))
    assert repeat == first
    clock.advance(days=31)
    prune(api.store)
    assert (api.ids("messages?tag=a"), api.ids("messages?tag=b")) == ([first["id"]], [])
    clock.advance(days=60)
    prune(api.store)
    assert engine.rows(MessageTag) == []


@pytest.mark.parametrize("backend", ["postgresql"])
def test_a_message_without_tags_touches_no_table_of_tags(api, monkeypatch):
    statements = []
    event.listen(api.store.database.engine, "before_cursor_execute", lambda *about: statements.append(about[2]))
    receive = Reply.receive
    monkeypatch.setattr(
        Reply, "receive", lambda own, cursor: (statements.append(own.prepared.text), receive(own, cursor))
    )
    message_id = publish(api)["id"]
    assert not any("message_tags" in statement for statement in statements)
    api.get(f"messages/{message_id}")
    # Reading a message looks its tags up only for a retraction that selects by tag.
    assert all(each.count("FROM message_tags") == each.count("retractions.tag IS NULL OR") for each in statements)
    statements.clear()
    publish(api, "a")
    assert any("message_tags" in statement for statement in statements)


def test_a_traceparent_is_shown_and_logged_with_each_attempt(api, engine, caplog):
    caplog.set_level(logging.INFO, "webhooks_admin.attempts")
    api.add_endpoint(), api.add_endpoint()
    # Large, so that its requests share one copy in memory.
    traced = api.post("messages", {"event_type": "a", "payload": "x" * 20_000}, 202, {"traceparent": TRACE})
    plain = publish(api)
    assert (api.get(f"messages/{traced['id']}")["traceparent"], plain["traceparent"]) == (TRACE, None)
    engine.run(OK)
    logged = [record.fields for record in caplog.records if record.msg == "attempt"]
    traces = sorted((fields["message_id"], fields.get("traceparent", "none")) for fields in logged)
    assert traces == [(traced["id"], TRACE)] * 2 + [(plain["id"], "none")] * 2


@on_sqlite
def test_a_malformed_traceparent_loses_no_event(api):
    for given, kept in [(f" {TRACE.upper()} ", TRACE), ("junk", None), (f"00-{'0' * 32}{TRACE[35:]}", None)]:
        assert publish(api, traceparent=given)["traceparent"] == kept


@on_sqlite
def test_a_batchs_traceparent_is_that_of_each_message_without_its_own(api):
    entry, own = {"tenant": "acme", "event_type": "a", "payload": 1}, TRACE.replace("4bf", "abc")
    answer = api.post(
        "/messages/batch", {"messages": [entry, entry | {"traceparent": own}]}, 202, {"traceparent": TRACE}
    )
    assert [message["traceparent"] for message in answer["data"]] == [TRACE, own]
