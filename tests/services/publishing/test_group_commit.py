import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.waiting import wait_for
from webhooks_admin.errors import Conflict, Invalid
from webhooks_admin.services.endpoints import editing
from webhooks_admin.services.publishing.group_commit import GroupCommit
from webhooks_admin.services.publishing.messages import payload_of
from webhooks_admin.services.publishing.publisher import NewMessage
from webhooks_admin.services.reports import history
from webhooks_admin.services.reports.history import Filters
from webhooks_admin.storage import models


def publish_during_a_commit(store, messages):
    """Futures of `messages`, which all arrive, in order, while an earlier publish is still under way."""
    group_commit, go_on = GroupCommit(store), threading.Event()
    store.enqueue = lambda jobs: (store.jobs.extend(jobs), go_on.wait())
    with store.write() as tx:
        editing.create_endpoint(tx, "acme", url="http://127.0.0.1:1/")
    with ThreadPoolExecutor(len(messages) + 1) as pool:
        pool.submit(group_commit.publish, NewMessage("acme", "first", b"0"))
        wait_for(lambda: store.jobs, "the first commit")
        futures = []
        for message in messages:
            futures.append(pool.submit(group_commit.publish, message))
            wait_for(lambda: len(group_commit._line) == len(futures) + 1, "its place in the line")
        go_on.set()
    return futures


def payload(store, future):
    with store.read() as tx:
        return payload_of(tx, "acme", future.result().id)


def test_publishes_that_arrive_together_share_a_commit_and_each_gets_its_own_message(store):
    payloads = [b'"%b"' % ("ž" * size).encode() for size in range(6)]
    keys = [None, "b", None, "a", "c", None]
    futures = publish_during_a_commit(
        store, [NewMessage("acme", "a", *pair) for pair in zip(payloads, keys, strict=True)]
    )
    assert [payload(store, future) for future in futures] == payloads
    assert len(store.jobs) == 2


def test_a_refusal_reaches_only_the_caller_at_fault(store):
    good, bad = publish_during_a_commit(store, [NewMessage("acme", "a", b"1"), NewMessage("acme", "no spaces", b"2")])
    assert payload(store, good) == b"1"
    with pytest.raises(Invalid) as refusal:
        bad.result()
    assert refusal.value.field == "event_type"
    with store.read() as tx:
        assert len(history.list_rows(tx, models.Message, Filters()).items) == 2


def test_a_repeated_key_within_a_group_makes_one_message(store):
    first, repeat = publish_during_a_commit(store, [NewMessage("acme", "a", b"1", "key")] * 2)
    assert first.result() == repeat.result()


def test_of_two_payloads_under_one_key_within_a_group_one_is_refused(store):
    futures = publish_during_a_commit(store, [NewMessage("acme", "a", body, "key") for body in (b"1", b"2")])
    assert {type(future.exception()) for future in futures} == {type(None), Conflict}
