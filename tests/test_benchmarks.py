import contextlib
import json
import zlib

import httpx
import pytest

from benchmarks.errors import InvalidRun
from benchmarks.releases import earlier_release
from benchmarks.report import Comparison, at_least, at_most
from benchmarks.traffic.receiver import Receiver
from benchmarks.traffic.workload import number_in, payload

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


def test_payloads_are_repeatable_json_that_differs_and_compresses_like_real_events():
    numbers = [0, 1, 999, 10**8]
    bodies = [payload(number) for number in numbers]
    assert bodies == [payload(number) for number in numbers]
    assert [number_in(body) for body in bodies] == numbers
    assert len({json.loads(body)["customer"]["id"] for body in bodies}) == len(numbers)
    for body in bodies:
        assert 900 <= len(body) <= 1024
        assert 0.35 <= len(zlib.compress(body, 1)) / len(body) <= 0.45


def test_a_commit_that_the_history_lacks_is_named_with_what_to_do(tmp_path):
    with pytest.raises(InvalidRun, match=r"The commit 0{40} cannot be read.*--unshallow"):
        earlier_release("0" * 40, tmp_path)
