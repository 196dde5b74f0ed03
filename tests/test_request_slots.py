import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.waiting import wait_for
from webhooks_admin.request_slots import (
    CallerGone,
    RequestSlot,
    SlotPool,
    TooManyWaiting,
    release_request_slot,
    stop_if_caller_gone,
)


def waiting(pool):
    with pool._lock:
        return sum(map(len, pool._waiting.values()))


def test_slots_go_round_robin_among_owners_and_in_order_within_each():
    pool, served = SlotPool(1, per_owner=1), []

    def request(name):
        with RequestSlot(pool, name[0]):
            served.append(name)

    with ThreadPoolExecutor(6) as threads, RequestSlot(pool, "first"):
        for count, name in enumerate(["a1", "a2", "a3", "b1", "b2", "c1"], 1):
            threads.submit(request, name)
            wait_for(lambda count=count: waiting(pool) == count, "its place in the queue")
    assert served == ["a1", "b1", "c1", "a2", "b2", "a3"]


def test_an_owner_at_its_limit_leaves_the_free_slots_to_others():
    pool = SlotPool(2, per_owner=1, max_waiting_per_owner=1)
    with ThreadPoolExecutor(1) as threads, RequestSlot(pool, "a"):
        second = threads.submit(pool.acquire, "a")
        wait_for(lambda: waiting(pool), "the second request")
        with pytest.raises(TooManyWaiting):
            pool.acquire("a")
        with RequestSlot(pool, "b"):
            pass
        assert not second.done()
    second.result()


def test_a_waiting_request_whose_caller_has_gone_leaves_the_queue():
    pool, gone = SlotPool(1, per_owner=1), threading.Event()
    gone.set()
    with RequestSlot(pool, "a"), pytest.raises(CallerGone):
        pool.acquire("b", gone)
    assert (waiting(pool), pool._free) == (0, 1)


@pytest.mark.parametrize("error", [ValueError, CallerGone])
def test_a_released_slot_serves_another_request_and_is_counted_rightly_after_an_error(error):
    pool = SlotPool(1, per_owner=1, max_waiting_per_owner=0)

    def request():
        with RequestSlot(pool, "a"), release_request_slot():
            with RequestSlot(pool, "b"):
                pass
            raise error

    with pytest.raises(error):
        request()
    assert (pool._free, pool._held) == (1, {})


def test_a_request_is_dropped_only_while_it_has_released_its_slot():
    gone = threading.Event()
    gone.set()
    with RequestSlot(SlotPool(1, per_owner=1), "a", gone):
        stop_if_caller_gone()
        with pytest.raises(CallerGone), release_request_slot():
            stop_if_caller_gone()
