import contextlib
import threading
import time
from datetime import timedelta
from types import SimpleNamespace

import pytest
from standardwebhooks import Webhook

from tests.support.network.receiver import after, respond
from tests.support.waiting import wait_for
from webhooks_admin.db import models
from webhooks_admin.endpoints import creating, signing_keys
from webhooks_admin.engine import heartbeat, result_buffer
from webhooks_admin.engine.sender import Sender
from webhooks_admin.protocol.outcomes import ErrorCode, Outcome
from webhooks_admin.publishing import publisher
from webhooks_admin.reports import history
from webhooks_admin.reports.history import Filters
from webhooks_admin.settings import schema


@contextlib.contextmanager
def sending(store):
    deaths = []
    sender = Sender(store, lambda: deaths.append(True))
    store.enqueue = lambda jobs: [sender.submit(job.tokens) for job in jobs]
    sender.start()
    try:
        yield sender
    finally:
        sender.stop()
    assert not deaths


def attempts(store):
    with store.read() as tx:
        return history.list_rows(tx, models.Attempt, Filters(), limit=250).items[::-1]


@pytest.mark.parametrize("count", [1, 100])
def test_messages_arrive_signed_and_a_failure_is_retried(make_store, receiver, count):
    store = make_store(clock=None, retry_schedule=1)
    with sending(store):
        with store.write() as tx:
            endpoint = creating.create_endpoint(tx, "acme", url=receiver.script("/", respond(500, "no"), respond(204)))
            secret = signing_keys.verification_key(tx, endpoint)["secret"]
            publisher.publish_batch(tx, [publisher.NewMessage("acme", "a", b"[%d]" % n) for n in range(count)])
        wait_for(lambda: len(attempts(store)) == count + 1, "every attempt")
    assert {Webhook(secret).verify(r.body, r.headers)[0] for r in receiver.requests} == set(range(count))
    failed = [(a.number, a.status_code, a.response_excerpt) for a in attempts(store) if a.error_code]
    assert failed == [(1, 500, "no")]


@pytest.mark.parametrize("backend", ["sqlite"])
def test_stopping_waits_for_an_endpoint_whose_own_timeout_is_longer(make_store, receiver, monkeypatch):
    store = make_store(clock=None, total_timeout=0.1)
    with sending(store):
        with store.write() as tx:
            creating.create_endpoint(tx, "acme", url=receiver.script("/", after(1)), timeout=60)
            publisher.publish_batch(tx, [publisher.NewMessage("acme", "a", b"{}")])
        receiver.wait_for(1)
        # As if the usual claim, and the time to record it, had long run out.
        monkeypatch.setattr(schema, "_CLAIM_MARGIN", timedelta(seconds=0.3))
    assert [attempt.status_code for attempt in attempts(store)] == [200]


@pytest.mark.parametrize("backend", ["sqlite"])
@pytest.mark.parametrize("found_by", ["its job", "the poll"])
def test_a_message_is_sent_by_its_job_alone_and_by_the_poll_alone(make_store, receiver, monkeypatch, found_by):
    if found_by == "its job":
        monkeypatch.setattr(Sender, "_poll", lambda self: None)
    store = make_store(clock=None)
    with sending(store):
        if found_by == "the poll":
            store.enqueue = lambda jobs: None
        with store.write() as tx:
            creating.create_endpoint(tx, "acme", url=receiver.script("/", respond(204)))
            publisher.publish_batch(tx, [publisher.NewMessage("acme", "a", b"[1]")])
        wait_for(lambda: attempts(store), "the attempt")
    assert [request.body for request in receiver.requests] == [b"[1]"]


@pytest.mark.parametrize("backend", ["sqlite"])
def test_a_result_whose_slot_is_needed_is_recorded_without_waiting_for_other_results(make_store, receiver, monkeypatch):
    monkeypatch.setattr(result_buffer, "_TICK", 3600)
    monkeypatch.setattr(Sender, "_poll", lambda self: None)
    monkeypatch.setattr(heartbeat, "_LOOK_EVERY", 3600)
    store = make_store(clock=None, max_in_flight_per_endpoint=1, total_timeout=120)
    first, last = threading.Event(), threading.Event()
    replies = {"quick": respond(), "busy": after(first), "slow": after(last, respond(500))}
    with sending(store) as sender:
        with store.write() as tx:
            for name, reply in replies.items():
                creating.create_endpoint(tx, name, url=receiver.script(f"/{name}", reply))
            publisher.publish_batch(tx, [publisher.NewMessage(name, "a", b"{}") for name in (*replies, "busy")])
        wait_for(lambda: sender._results._waiting, "the lingering")
        time.sleep(0.2)
        first.set()
        try:
            assert len(receiver.wait_for(2, "/busy")) == 2
        finally:
            monkeypatch.undo()
            last.set()


@pytest.mark.parametrize(("count", "status", "part"), [(50, None, 20), (1600, None, 100), (150, 500, 100)])
def test_many_failures_are_recorded_in_parts_and_no_success_waits_for_them(count, status, part):
    def result(endpoint, outcome):
        return SimpleNamespace(outcome=outcome, claim=SimpleNamespace(target=SimpleNamespace(id=endpoint)))

    failed = Outcome(ErrorCode.HTTP_STATUS if status else ErrorCode.TIMEOUT, "Failed.", status)
    failures, success = [result(n, failed) for n in range(count)], result("other", Outcome(status_code=200))
    assert result_buffer._next_group([*failures, success]) == ([*failures[:part], success], failures[part:])
