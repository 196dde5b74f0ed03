import contextlib

import pytest
from standardwebhooks import Webhook

from tests.support.receiver import respond
from tests.support.waiting import wait_for
from webhooks_admin.delivery.sender import Sender
from webhooks_admin.services.endpoints import editing
from webhooks_admin.services.publishing import publisher
from webhooks_admin.services.reports import history
from webhooks_admin.services.reports.history import Filters
from webhooks_admin.storage import models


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
            endpoint = editing.create_endpoint(tx, "acme", url=receiver.script("/", respond(500, "no"), respond(204)))
            secret = editing.receivers_key(tx, endpoint)["secret"]
            publisher.publish_batch(tx, [publisher.NewMessage("acme", "a", b"[%d]" % n) for n in range(count)])
        wait_for(lambda: len(attempts(store)) == count + 1, "every attempt")
    assert {Webhook(secret).verify(r.body, r.headers)[0] for r in receiver.requests} == set(range(count))
    failed = [(a.number, a.status_code, a.response_excerpt) for a in attempts(store) if a.error_code]
    assert failed == [(1, 500, "no")]
