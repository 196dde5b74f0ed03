import contextlib
import json
import subprocess
import sys
import zlib
from types import SimpleNamespace

import httpx
import pytest
import uvloop

from benchmarks.errors import InvalidRun
from benchmarks.race.load import Audience, Traffic
from benchmarks.race.options import OURS, PRODUCTS, ROWS
from benchmarks.race.results import LINES, Results
from benchmarks.releases import earlier_release
from benchmarks.report import Comparison, at_least, at_most
from benchmarks.traffic.client import request
from benchmarks.traffic.receiver import Receiver
from benchmarks.traffic.workload import number_in, payload
from tests.support.installation import CHECKOUT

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


def test_the_receiver_counts_the_requests_without_a_signature(counting_receiver):
    before = counting_receiver.unsigned()
    for headers in ({"webhook-signature": "v1,abc"}, {"Svix-Signature": "v1,abc"}, {"webhook-signature": ""}, {}):
        httpx.post(counting_receiver.url(0), content=payload(1), headers=headers, trust_env=False, verify=False)
    assert counting_receiver.unsigned() == before + 2
    assert len(counting_receiver.take()) == 4


def test_the_race_judges_each_line_against_the_peer_that_is_better_at_it(tmp_path):
    file = tmp_path / "figures.jsonl"
    for product, rate, cpu_ms in ((OURS, 3000, 0.3), ("svix", 1000, 0.6), ("outpost", 2000, 0.9)):
        Results(file).add(product, "tls", 1, {"rate": rate, "cpu_ms": cpu_ms})
    assert Results(file).table(PRODUCTS).splitlines()[2:] == [
        "| The best way, over TLS, with replies after 100 ms | 3,000 | 1,000 | 2,000 | 1.50 | ≥ 2 | **missed** |",
        "| The same over TLS | 0.300 | 0.600 | 0.900 | 0.500 | ≤ 0.5 | met |",
    ]


def test_the_race_without_peers_measures_every_line_and_goes_on_from_its_file(tmp_path):
    file = tmp_path / "figures.jsonl"
    command = [sys.executable, "-m", "benchmarks", "race", "--quick", "--figures", file]

    def table():
        done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
        return [line.split(" | ") for line in done.stdout.splitlines()[4:]]

    first, saved = table(), file.read_text()
    assert [cells[0].removeprefix("| ") for cells in first] == [line.work for line in LINES]
    figures = {measured["row"]: measured for measured in map(json.loads, saved.splitlines())}
    assert list(figures) == ["idle", *ROWS]
    assert figures["backlog"]["deliveries"] == 1000
    assert set(figures["single"]["cpu_ms_by_kind"]) == {"web", "workers", "PostgreSQL", "Redis"}
    assert table() == first
    assert file.read_text() == saved


@pytest.fixture
def direct_traffic(tmp_path):
    """Make traffic whose publish requests go straight to the receiver, with the given headers."""
    with contextlib.closing(Receiver(tmp_path)) as receiver:

        def make(headers):
            url = receiver.url(0)
            product = SimpleNamespace(url=url, lab=SimpleNamespace(receiver=receiver))
            product.publish_request = lambda messages: request("POST", url, messages[0][1], headers)
            return Traffic(product, Audience("direct", tenants=1), first=0)

        yield make


def test_the_race_refuses_deliveries_without_a_signature(direct_traffic):
    traffic = direct_traffic({})
    uvloop.run(traffic.flood(messages=3))
    with pytest.raises(InvalidRun, match="3 requests had no signature"):
        uvloop.run(traffic.drain())


def test_the_race_stops_publishing_once_the_p99_cannot_be_met(direct_traffic):
    traffic = direct_traffic({"webhook-signature": "v1,abc"})
    uvloop.run(traffic.offer(per_second=100, seconds=60, p99_limit=0))
    uvloop.run(traffic.drain())
    assert 60 < traffic.arrived == traffic.messages < 6000
