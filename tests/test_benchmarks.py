import contextlib

import httpx
import pytest

from benchmarks.errors import InvalidRun
from benchmarks.receiver import Receiver
from benchmarks.report import Comparison, at_least, at_most
from benchmarks.workload import payload

EXPECTED = {(1, 0), (2, 0)}


@pytest.fixture(scope="module")
def counting_receiver(tmp_path_factory):
    with contextlib.closing(Receiver(tmp_path_factory.mktemp("receiver"))) as receiver:
        yield receiver


def send(receiver, bodies):
    with httpx.Client(trust_env=False, verify=False, timeout=60) as client:
        for body in bodies:
            client.post(receiver.url(0), content=body)


def test_a_run_counts_when_each_message_arrived_once(counting_receiver):
    send(counting_receiver, [payload(2), payload(1)])
    assert [arrival.message for arrival in counting_receiver.collect(EXPECTED)] == [2, 1]


@pytest.mark.parametrize(
    "bodies",
    [[payload(1)], [payload(1), payload(2), payload(2)], [payload(1), payload(2)[:500]]],
    ids=["lost", "repeated", "cut"],
)
def test_a_run_with_a_faulty_delivery_is_refused(counting_receiver, bodies):
    send(counting_receiver, bodies)
    with pytest.raises(InvalidRun):
        counting_receiver.collect(EXPECTED)


@pytest.mark.parametrize(
    ("target", "verdict"),
    [(at_least(2), "met"), (at_least(2.1), "**missed**"), (at_most(2), "met"), (at_most(1.9), "**missed**")],
)
def test_a_target_is_judged_by_the_median_of_each_rounds_ratio(target, verdict):
    assert Comparison("work", "ms", [2, 30, 100], "other", [1, 1, 100], target).verdict == verdict
