import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from tests.support.event_types import save_event_type
from tests.support.publishing import publish_during_a_commit, publish_message
from tests.support.waiting import wait_for
from webhooks_admin.db import models
from webhooks_admin.endpoints import creating
from webhooks_admin.errors import Conflict, Invalid, Unavailable
from webhooks_admin.publishing import publisher
from webhooks_admin.publishing.group_commit import GroupCommit
from webhooks_admin.publishing.messages import payload_of
from webhooks_admin.publishing.publisher import NewMessage
from webhooks_admin.reports import history
from webhooks_admin.reports.history import Filters
from webhooks_admin.request_slots import RequestSlot, SlotPool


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


def stored(store):
    with store.read() as tx:
        return [row.event_type for row in history.list_rows(tx, models.Message, Filters()).items]


def test_a_conflict_reaches_only_the_caller_at_fault(store):
    with store.write() as tx:
        publish_message(tx, NewMessage("acme", "a", b"1", "key"))
    bad, good = publish_during_a_commit(store, [NewMessage("acme", "a", b"2", "key"), NewMessage("acme", "a", b"3")])
    assert bad.exception().detail.startswith("Idempotency-Key:")
    assert payload(store, good) == b"3"


def test_an_error_after_the_commit_is_logged_and_publishes_nothing_twice(store, caplog):
    def break_the_queue():
        store.enqueue = lambda jobs: 1 / 0

    futures = publish_during_a_commit(store, [NewMessage("acme", "a", b"1")] * 2, break_the_queue)
    assert len({future.result().id for future in futures}) == 2
    assert stored(store) == ["a", "a", "first"]
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize("backend", ["postgresql"])
def test_a_commit_that_raises_is_not_tried_again(store, monkeypatch):
    dialect = store.database.engine.dialect

    def commit_and_raise(connection):
        monkeypatch.undo()
        dialect.do_commit(connection)
        raise RuntimeError

    messages = [NewMessage("acme", "a", b"1")] * 2
    futures = publish_during_a_commit(
        store, messages, lambda: monkeypatch.setattr(dialect, "do_commit", commit_and_raise)
    )
    assert [type(future.exception()) for future in futures] == [RuntimeError, Unavailable]
    assert stored(store) == ["a", "a", "first"]


def test_nobody_waits_for_ever_behind_a_leader_that_is_stuck(store, monkeypatch):
    monkeypatch.setattr("webhooks_admin.publishing.group_commit._LONGEST_WAIT", 0.05)
    with store.write() as tx:
        creating.create_endpoint(tx, "acme", url="http://127.0.0.1:1/")
    group_commit, go_on = GroupCommit(store), threading.Event()
    store.enqueue = lambda jobs: (store.jobs.extend(jobs), go_on.wait(60))
    with ThreadPoolExecutor() as pool:
        pool.submit(group_commit.publish, NewMessage("acme", "first", b"0"))
        wait_for(lambda: store.jobs, "the first commit")
        with pytest.raises(Unavailable):
            group_commit.publish(NewMessage("acme", "late", b"0"))
        go_on.set()
    group_commit.publish(NewMessage("acme", "next", b"0"))
    assert stored(store) == ["next", "first"]


def test_a_schema_is_checked_once_and_holds_up_no_other_publish(store, monkeypatch):
    with store.write() as tx:
        save_event_type(tx, "slow", schema=b'{"type": "object"}')
    group_commit, checks, check = GroupCommit(store), [], publisher.check_against_schema

    def check_while_another_publishes(*arguments):
        checks.append(group_commit.publish(NewMessage("globex", "other", b"1")))
        check(*arguments)

    monkeypatch.setattr(publisher, "check_against_schema", check_while_another_publishes)
    with pytest.raises(Invalid, match="breaks the schema"):
        group_commit.publish(NewMessage("acme", "slow", b"1"))
    assert (len(checks), stored(store)) == (1, ["other"])


@pytest.mark.parametrize("backend", ["sqlite"])
def test_those_who_come_while_the_leader_waits_to_write_give_up_their_slots_and_share_its_commit(store):
    with store.write() as tx:
        creating.create_endpoint(tx, "acme", url="http://127.0.0.1:1/")
    group_commit, slots = GroupCommit(store), SlotPool(2, per_owner=2)

    def publish():
        with RequestSlot(slots, "acme"):
            return group_commit.publish(NewMessage("acme", "a", b"1"))

    with ThreadPoolExecutor(3) as pool, store.write():
        futures = [pool.submit(publish)]
        wait_for(lambda: group_commit._queue, "the leader")
        futures += [pool.submit(publish), pool.submit(publish)]
        wait_for(lambda: len(group_commit._queue) == 3, "the others, which have one slot between them")
    assert (len({future.result().id for future in futures}), len(store.jobs)) == (3, 1)


def test_a_large_payload_does_not_wait_in_the_queue(store):
    with store.write() as tx:
        creating.create_endpoint(tx, "acme", url="http://127.0.0.1:1/")
    group_commit, large = GroupCommit(store), b'"%b"' % (b"x" * 70_000)
    with ThreadPoolExecutor(1) as pool:

        def publish_behind_the_leader(jobs):
            store.enqueue = store.jobs.extend
            futures.append(pool.submit(group_commit.publish, NewMessage("acme", "large", large)))
            futures[0].result(30)
            answered_meanwhile.append(True)

        futures, answered_meanwhile, store.enqueue = [], [], publish_behind_the_leader
        group_commit.publish(NewMessage("acme", "first", b"0"))
    assert answered_meanwhile
    assert payload(store, futures[0]) == large


def test_after_a_busy_commit_the_leader_waits_for_as_many_publishes_but_a_lone_one_never_waits(store, monkeypatch):
    with store.write() as tx:
        creating.create_endpoint(tx, "acme", url="http://127.0.0.1:1/")
    for name in ("_GATHERING_PER_PUBLISH", "_LONGEST_GATHERING"):
        monkeypatch.setattr(f"webhooks_admin.publishing.group_commit.{name}", 60)
    group_commit, go_on = GroupCommit(store), threading.Event()
    store.enqueue = lambda jobs: (store.jobs.extend(jobs), go_on.wait(60))
    with ThreadPoolExecutor(3) as pool:

        def publish():
            return pool.submit(group_commit.publish, NewMessage("acme", "a", b"1"))

        go_on.set()
        for _ in range(2):
            publish().result(30)
        go_on.clear()
        first = publish()
        wait_for(lambda: len(store.jobs) == 3, "the third commit")
        others = [publish(), publish()]
        wait_for(lambda: len(group_commit._queue) == 3, "the others")
        go_on.set()
        first.result(30)
        assert not wait(others, timeout=0.3).done
        assert all(future.result(30) for future in [publish(), *others])
    assert len(store.jobs) == 4
