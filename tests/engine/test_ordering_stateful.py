"""Whatever happens to an ordered endpoint, each ordering group is sent one at a time, in order and to its end."""

from collections import Counter

import pytest

from tests.engine.ordering_machine import OrderingMachine, make_walking_store, walk_at_random
from tests.support.engine import OK, reply
from tests.support.pulling import PullingEngine
from webhooks_admin.queue.bypass import BypassReason


def take_a_tour(machine):
    """Go through the cases that a few random walks may miss."""
    machine.publish_into_an_outage(["a"], 0, reply(500))
    machine.publish(["b", "b"])
    machine.claim(0)
    machine.finish(0, 3, OK)
    machine.publish_while_the_first_ends("a", 0, OK)
    machine.claim(1)
    machine.kill_a_worker(1)
    machine.let_time_pass(130)
    machine.go_without_order_for_a_while(["a", "a"], 0, reply(500))
    machine.replay(0, then_cancel=True)
    machine.every_group_has_one_first()
    machine.replay(0, then_cancel=False)
    machine.teardown()


@pytest.mark.parametrize("examples", [4, pytest.param(150, marks=pytest.mark.chaos)])
def test_an_ordering_group_is_never_sent_two_at_once_or_out_of_order_and_never_left_stuck(
    make_store, monkeypatch, caplog, examples
):
    store, seen = make_walking_store(make_store, monkeypatch), Counter()
    take_a_tour(OrderingMachine(store, seen))
    walk_at_random(lambda: OrderingMachine(store, seen), examples)
    assert {"others waited", "lost", "series 2", "taken back", "loose", BypassReason.PROBE} <= (+seen).keys()
    assert [record.getMessage() for record in caplog.records if record.levelname == "ERROR"] == []


class PulledOrderingMachine(OrderingMachine):
    engine_class = PullingEngine

    def has_work(self):
        self.claim(0)
        return super().has_work()


@pytest.mark.parametrize("examples", [2, pytest.param(100, marks=pytest.mark.chaos)])
def test_the_same_holds_for_a_pull_endpoint(make_store, monkeypatch, caplog, examples):
    store, seen = make_walking_store(make_store, monkeypatch), Counter()
    take_a_tour(PulledOrderingMachine(store, seen))
    walk_at_random(lambda: PulledOrderingMachine(store, seen), examples)
    assert {"others waited", "lost", "series 2", "taken back"} <= (+seen).keys()
    assert [record.getMessage() for record in caplog.records if record.levelname == "ERROR"] == []
