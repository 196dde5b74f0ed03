"""Pulls that wait for something to fall due."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.engine import database_work
from tests.support.pulling import delivery_ids
from tests.support.waiting import wait_for
from webhooks_admin.endpoints import lifecycle
from webhooks_admin.errors import RateLimited
from webhooks_admin.pulling import waiting
from webhooks_admin.queue import overdue
from webhooks_admin.request_slots import CallerGone, RequestSlot, SlotPool

on_sqlite = pytest.mark.parametrize("backend", ["sqlite"])


class Waits:
    """Starts waiting pulls on threads, which all share a single request slot."""

    def __init__(self, engine, threads):
        self.engine, self.threads = engine, threads
        self.pulls, self.slots, self.tries = waiting.WaitingPulls(engine.store), SlotPool(1, per_owner=1), []

    def wait(self, endpoint_id, seconds=50, caller_gone=None):
        def pull():
            self.tries.append(endpoint_id)
            return delivery_ids(self.engine.pull(endpoint_id))

        with RequestSlot(self.slots, "acme", caller_gone):
            return self.pulls.wait(self.engine.consumer(endpoint_id), seconds, pull, caller_gone)

    def start(self, endpoint_id, **options):
        before, future = len(self.pulls), self.threads.submit(self.wait, endpoint_id, **options)
        wait_for(lambda: len(self.pulls) > before, "the pull waits", every=0.002)
        return future


@pytest.fixture
def waits(engine):
    with ThreadPoolExecutor(30) as threads:
        yield (made := Waits(engine, threads))
        made.pulls.close()
    wait_for(lambda: "pull-watcher" not in [each.name for each in threading.enumerate()], "the watcher ends")


@pytest.mark.parametrize("window", [overdue.WINDOW, 1])
def test_a_new_message_wakes_its_own_endpoints_pull_without_a_full_look(engine, waits, monkeypatch, window):
    monkeypatch.setattr(waiting, "_FULL_LOOK_EVERY", 3600)
    monkeypatch.setattr(overdue, "WINDOW", window)
    own, other = engine.add_endpoint(), engine.add_endpoint("globex")
    answer, idle = waits.start(own), waits.start(other)

    published = engine.publish_many(2)

    assert (answer.result(), waits.tries, idle.done()) == (published, [own, other, own], False)


def test_the_end_of_a_hold_wakes_a_pull(engine, waits, monkeypatch):
    monkeypatch.setattr(waiting, "_FULL_LOOK_EVERY", 0.1)
    endpoint_id, delivery_id = engine.add_endpoint(), engine.publish()
    engine.do(lifecycle.pause, endpoint_id)
    engine.clock.advance(60)
    answer = waits.start(endpoint_id)
    assert (waits.wait(endpoint_id, seconds=0.3), len(waits.tries)) == ([], 2)

    engine.do(lifecycle.resume, endpoint_id)

    assert answer.result() == [delivery_id]


@on_sqlite
def test_idle_pulls_share_one_query_for_each_look(engine, waits, monkeypatch):
    monkeypatch.setattr(waiting, "_FULL_LOOK_EVERY", 3600)
    for endpoint_id in [engine.add_endpoint() for _ in range(20)]:
        waits.start(endpoint_id)
    looks = []
    monkeypatch.setattr(waiting, "due_between", lambda *given: looks.append(1) or overdue.due_between(*given))

    with database_work() as statements:
        wait_for(lambda: len(looks) >= 3, "three looks")

    assert len(statements) <= len(looks) + 1
    assert len(waits.tries) == 20


@on_sqlite
def test_a_pull_whose_caller_has_gone_leases_nothing(engine, waits):
    gone = threading.Event()
    answer = waits.start(engine.add_endpoint(), caller_gone=gone)
    gone.set()
    delivery_id = engine.publish()
    with pytest.raises(CallerGone):
        answer.result()
    assert (engine.state(delivery_id), len(waits.pulls)) == (("pending", 0), 0)


@on_sqlite
def test_a_pull_past_a_limit_is_refused_and_closing_answers_the_others(engine, waits, monkeypatch):
    for name, limit in (("MAX_PER_ENDPOINT", 1), ("MAX_PER_TENANT", 2), ("MAX_IN_ALL", 3)):
        monkeypatch.setattr(waiting, name, limit)
    first, second, third, foreign, last = map(engine.add_endpoint, ("acme", "acme", "acme", "globex", "initech"))
    answers = []
    for admitted, refused, whose in ((first, first, "endpoint"), (second, third, "tenant"), (foreign, last, "server")):
        answers.append(waits.start(admitted))
        with pytest.raises(RateLimited, match=f"This {whose} has {len(answers)} waiting"):
            waits.wait(refused)

    waits.pulls.close()

    assert [answer.result() for answer in answers] == [[], [], []]
    assert waits.wait(first) == []
