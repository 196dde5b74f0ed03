"""Messages are published one at a time over 16 connections, to this code and to an earlier release.

The clock runs from the first publish until the last delivery's attempt is recorded.
"""

import time
from typing import NamedTuple

import uvloop

from ...lab import Lab
from ...releases import Release
from ...report import Comparison, Findings, at_least, at_most, each
from ...system import System, both_releases, compare_cpu, open_system
from ...traffic import client

CONNECTIONS = 16


class Measured(NamedTuple):
    rate: float
    cpu_ms: dict[str, float]


def run(lab: Lab) -> Findings:
    ours, theirs = both_releases(lab, _measure)
    work = f"Single publishes over {CONNECTIONS} connections, from publish to record"
    return Findings(
        [
            Comparison(work, "a second", each(ours, "rate"), lab.against, each(theirs, "rate"), at_least(1.5)),
            *compare_cpu(
                "The whole system meanwhile",
                [measured.cpu_ms for measured in ours],
                lab.against,
                [measured.cpu_ms for measured in theirs],
                at_most(1),
            ),
        ]
    )


def _measure(lab: Lab, release: Release) -> Measured:
    with open_system(lab, release, lab.receiver.urls()) as system:
        system.start_worker()
        _flood(system, lab.size(1000, 100))  # to warm up
        return _flood(system, lab.size(10_000, 300))


def _flood(system: System, count: int) -> Measured:
    traffic = system.prepare(count)
    cpu_before, began = system.cpu_time(), time.monotonic()
    uvloop.run(client.flood(traffic.url, traffic.requests, CONNECTIONS))
    system.wait_until_recorded(traffic)
    measured = Measured(count / (time.monotonic() - began), system.cpu_time().ms_each(cpu_before, count))
    system.collect(traffic)
    return measured
