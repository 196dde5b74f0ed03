import threading
from concurrent.futures import ThreadPoolExecutor

from tests.support.waiting import wait_for
from webhooks_admin.request_slots import RequestSlot, SlotPool
from webhooks_admin.shaping import matching

LONG = [(b"[%b1]" % (b"0," * 30_000), ['{"$eq":1}', '{"$eq":2}'])]


def test_a_tenants_long_checks_go_one_at_a_time_and_leave_the_web_process_to_others(monkeypatch):
    arrived, running, go_on, in_a_helper = [], [], threading.Event(), matching._in_a_helper

    def held_at_first(checks):
        running.append(checks)
        if len(running) == 1:
            go_on.wait(60)
        return in_a_helper(checks)

    def request(tenant):
        with RequestSlot(slots, tenant):
            arrived.append(tenant)
            [[matched]] = matching.matching(LONG, tenant)
            return [matched.encode()]

    monkeypatch.setattr(matching, "_in_a_helper", held_at_first)
    slots = SlotPool(8, per_owner=8)
    with ThreadPoolExecutor(12) as pool:  # more than there are request slots
        hogs = pool.map(request, ["hog"] * 12)
        try:
            wait_for(lambda: len(arrived) == 12 and running, "the hog's requests")
            assert (request("acme"), len(running)) == ([b'{"$eq":1}'], 2)
        finally:
            go_on.set()
        assert list(hogs) == [[b'{"$eq":1}']] * 12
