"""Pulling, reporting, and leases that run out."""

import json
from datetime import timedelta

import pytest
from standardwebhooks import Webhook

from tests.support.engine import about, at_once
from tests.support.pulling import Report, delivery_ids
from webhooks_admin.db.models import Message, QueuedDelivery
from webhooks_admin.endpoints import editing, lifecycle, signing_keys
from webhooks_admin.engine.claimer import poll
from webhooks_admin.incidents import freezes
from webhooks_admin.incidents.selector import Selector
from webhooks_admin.publishing import publisher
from webhooks_admin.pulling import handover
from webhooks_admin.queue import overdue
from webhooks_admin.queue.backlog import oldest_due
from webhooks_admin.recovery import redelivery
from webhooks_admin.retention import tenant_erasure

on_sqlite = pytest.mark.parametrize("backend", ["sqlite"])


def test_a_pull_gets_the_oldest_deliveries_signed_as_a_request_would_be(make_engine):
    engine = make_engine(clock=None)
    endpoint_id = engine.add_endpoint(headers={"X-Shop": "42"})
    published = engine.publish_many(3, payload='{"é": 1.10}'.encode())

    first, second = engine.pull(endpoint_id, limit=2), engine.pull(endpoint_id)

    assert (delivery_ids(first), delivery_ids(second), engine.pull(endpoint_id)) == (published[:2], published[2:], [])
    assert first[0].body == '{"é": 1.10}'
    assert first[0].headers.items() >= {("x-shop", "42"), ("content-type", "application/json")}
    Webhook(engine.do(signing_keys.reveal_secret, endpoint_id)["secret"]).verify(first[0].body, first[0].headers)


def test_no_worker_is_woken_and_nothing_is_late_while_deliveries_wait_for_a_consumer(engine, monkeypatch):
    monkeypatch.setattr(overdue, "WINDOW", 3)
    endpoint_id = engine.add_endpoint()
    engine.publish_many(5)
    engine.send_test(endpoint_id)
    engine.report(endpoint_id, engine.pull(endpoint_id, limit=2), 500)
    for change in (lifecycle.pause, lifecycle.resume, lifecycle.retry_now):
        engine.do(change, endpoint_id)
    engine.clock.advance(hours=1)

    assert (engine.sweep().dispatched, engine.queue, poll(engine.store).ready) == (0, [], [])
    with engine.store.read() as tx:
        assert oldest_due(tx) is None
    pushed = engine.add_endpoint("globex", kind="push", url="http://127.0.0.1/")
    engine.publish("globex")
    assert [each.id for each in poll(engine.store).ready] == [pushed]


@on_sqlite
@pytest.mark.parametrize(
    ("status", "state", "error_code"),
    [
        (204, "succeeded", None),
        (409, "succeeded", None),
        (302, "retrying", "redirect_not_followed"),
        (500, "retrying", "http_status"),
        (410, "failed", "http_status"),
    ],
)
def test_a_result_is_judged_like_a_reply(engine, status, state, error_code):
    endpoint_id, delivery_id = engine.add_endpoint(accepted_statuses=[409]), engine.publish()
    pulled, pulled_at = engine.pull(endpoint_id), engine.clock.now
    engine.clock.advance(3)

    assert engine.report(endpoint_id, pulled, status) == 1

    [attempt] = engine.attempts(delivery_id)
    assert (engine.state(delivery_id), attempt.status_code, attempt.error_code) == ((state, 1), status, error_code)
    assert about(attempt.started_at, pulled_at)
    assert round(attempt.duration_ms / 1000) == 3
    assert engine.endpoint(endpoint_id).disabled_reason == ("gone" if status == 410 else None)


def test_an_excerpt_is_cut_and_cleaned_and_keeps_no_secret(make_engine):
    engine = make_engine(max_response_bytes=40)
    endpoint_id, delivery_id = engine.add_endpoint(headers={"X-Key": "a-header-secret"}), engine.publish()

    engine.report(endpoint_id, engine.pull(endpoint_id), 500, "\0 a-header-secret whp_the_token  " + "é" * 9)

    [attempt] = engine.attempts(delivery_id)
    assert (attempt.response_excerpt, attempt.response_truncated) == ("\ufffd *** ***  ééé", True)


def test_a_receipt_counts_once_and_only_for_its_own_endpoint_and_lease(engine):
    own, other, (used, late) = engine.add_endpoint(), engine.add_endpoint("globex"), engine.publish_many(2)
    first, second = engine.pull(own)
    malformed = [Report(text) for text in ("", "\0", used, f"{used}.", f"{used}.lse_0", first.receipt + "0", "é" * 999)]

    assert (engine.report(other, [first]), engine.report(own, malformed)) == (0, 0)
    assert (engine.report(own, [first, first]), engine.report(own, [first])) == (1, 0)
    engine.clock.advance(61)
    assert (engine.report(own, [second]), engine.state(late)) == (0, ("sending", 0))
    engine.sweep()
    engine.clock.advance(60)
    [again] = engine.pull(own)
    assert (engine.report(own, [second]), engine.report(own, [again])) == (0, 1)
    assert [len(engine.attempts(each)) for each in (used, late)] == [1, 2]


def test_a_lease_that_runs_out_is_an_attempt_that_timed_out(engine):
    endpoint_id, delivery_id = engine.add_endpoint(), engine.publish()
    engine.pull(endpoint_id, lease=5)
    engine.clock.advance(4)
    assert engine.sweep().lost == 0

    engine.clock.advance(1)
    assert engine.sweep().lost == 1

    [attempt] = engine.attempts(delivery_id)
    assert (attempt.error_code, attempt.duration_ms, engine.state(delivery_id)) == ("timeout", 5000, ("retrying", 1))
    assert engine.delivery(delivery_id).due_at == attempt.started_at + timedelta(seconds=65)


def test_racing_pulls_get_each_delivery_once(make_engine):
    engine = make_engine(clock=None)
    endpoint_id, published = engine.add_endpoint(), engine.publish_many(40)
    got = at_once(*[lambda: delivery_ids(engine.pull(endpoint_id))] * 4)
    assert sorted(each for own in got for each in own) == published


@on_sqlite
def test_only_the_endpoints_own_rate_limit_applies(make_engine):
    engine = make_engine(rate_limit_per_minute=10)
    endpoint_id = engine.add_endpoint()
    engine.publish_many(30)
    assert len(engine.pull(endpoint_id)) == 10

    engine.do(editing.update_endpoint, endpoint_id, rate_limit_per_minute=20)
    assert [len(engine.pull(endpoint_id)) for _ in range(2)] == [2, 0]
    engine.clock.advance(4)
    assert len(engine.pull(endpoint_id)) == 1


@on_sqlite
def test_the_breaker_never_opens(engine):
    endpoint_id = engine.add_endpoint()
    for _ in range(3):
        engine.publish()
        engine.report(endpoint_id, engine.pull(endpoint_id), 500)
        engine.clock.advance(minutes=6)
    assert engine.endpoint(endpoint_id).failing_since
    assert engine.endpoint(endpoint_id).breaker_opened_at is None


@on_sqlite
def test_a_paused_endpoint_gives_nothing_and_a_disabled_one_only_its_tests(engine):
    endpoint_id, delivery_id = engine.add_endpoint(), engine.publish()
    engine.do(lifecycle.pause, endpoint_id)
    assert engine.pull(endpoint_id) == []
    engine.do(lifecycle.resume, endpoint_id)
    pulled = engine.pull(endpoint_id)

    engine.do(lifecycle.disable, endpoint_id)
    engine.publish()
    test_id = engine.send_test(endpoint_id)
    assert delivery_ids(engine.pull(endpoint_id)) == [test_id]
    engine.report(endpoint_id, pulled, 500)
    assert engine.state(delivery_id) == ("cancelled", 1, "endpoint_disabled")

    engine.do(lifecycle.enable, endpoint_id)
    engine.do(redelivery.redeliver, delivery_id)
    assert delivery_ids(engine.pull(endpoint_id)) == [delivery_id]


def test_one_pull_finds_the_first_of_each_ordering_group_behind_those_that_must_wait(engine):
    endpoint_id = engine.add_endpoint(ordered=True)
    a, b = [engine.publish_keyed("a")[0] for _ in range(6)], engine.publish_keyed("bb")

    pulled = engine.pull(endpoint_id, limit=2)

    assert (delivery_ids(pulled), engine.pull(endpoint_id)) == ([a[0], b[0]], [])
    engine.report(endpoint_id, pulled[:1])
    assert delivery_ids(engine.pull(endpoint_id)) == [a[1]]


def test_a_pull_passes_over_frozen_deliveries(engine):
    endpoint_id, frozen = engine.add_endpoint(), engine.publish_many(8)
    with engine.store.write() as tx:
        freeze = freezes.freeze(tx, Selector(event_type="invoice.*"))
    with engine.store.write() as tx:
        [other] = publisher.publish_batch(tx, [publisher.NewMessage("acme", "refund.issued", b"{}")])

    assert [each.message_id for each in engine.pull(endpoint_id, limit=2)] == [other.id]

    with engine.store.write() as tx:
        freezes.lift(tx, freeze.id)
    engine.take(engine.queue.pop())
    assert delivery_ids(engine.pull(endpoint_id)) == frozen


@on_sqlite
def test_the_bodies_of_a_pull_have_at_most_4_mib_unless_the_first_is_larger(make_engine):
    engine = make_engine(max_payload_bytes=5 << 20)
    endpoint_id = engine.add_endpoint()
    for megabytes in (2, 2, 1, 5, 1):
        engine.publish_many(1, payload=b'"%b"' % (b"a" * ((megabytes << 20) - 2)))
    sizes = [[len(each.body) >> 20 for each in engine.pull(endpoint_id)] for _ in range(4)]
    assert sizes == [[2, 2], [1], [5], [1]]


@on_sqlite
def test_a_template_makes_the_body_and_a_failing_one_does_not_stop_the_others(engine, monkeypatch):
    monkeypatch.setattr(handover, "MAX_BYTES", 20)
    endpoint_id = engine.add_endpoint(template='{"half": {{ 10 // payload.n }}}')
    broken, *good = (engine.publish_many(1, payload=b'{"n": %d}' % n)[0] for n in (0, 2, 5))

    assert engine.pull(endpoint_id, limit=1)[0].body == '{"half": 5}'
    assert (engine.state(broken), engine.delivery(broken).error_code) == (("failed", 1), "template")

    surplus = engine.publish_many(1, payload=b'{"n": 10}')[0]
    assert [json.loads(each.body) for each in engine.pull(endpoint_id)] == [{"half": 2}]
    assert [engine.state(each) for each in (*good, surplus)] == [("sending", 0), ("sending", 0), ("pending", 0)]
    assert delivery_ids(engine.pull(endpoint_id)) == [surplus]


def test_an_erasure_does_not_wait_for_a_lease(engine):
    endpoint_id = engine.add_endpoint()
    engine.publish()
    engine.pull(endpoint_id, lease=600)
    pulled_at = engine.clock.now
    with engine.store.write() as tx:
        tenant_erasure.start(tx, "acme")

    while engine.queue:
        engine.take(engine.queue.pop())

    assert (engine.rows(QueuedDelivery), engine.rows(Message)) == ([], [])
    assert engine.clock.now - pulled_at < timedelta(seconds=60)
