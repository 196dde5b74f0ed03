"""Single messages are published at random times, to this code and to an earlier release."""

from statistics import median
from typing import NamedTuple

from ...lab import Lab
from ...meter import p99
from ...releases import Release
from ...report import Comparison, Findings, Target, at_most, each
from ...system import both_releases, compare_cpu, open_system

PER_SECOND = 100
A_THIRD = Target("≤ 1/3", lambda ratio: ratio <= 1 / 3)


class Measured(NamedTuple):
    median_ms: float
    p99_ms: float
    cpu_ms: dict[str, float]


def run(lab: Lab) -> Findings:
    ours, theirs = both_releases(lab, _measure)
    work = f"{PER_SECOND} single publishes a second at random times: to arrival, median"
    return Findings(
        [
            Comparison(work, "ms", each(ours, "median_ms"), lab.against, each(theirs, "median_ms"), A_THIRD),
            Comparison("The p99 meanwhile", "ms", each(ours, "p99_ms"), lab.against, each(theirs, "p99_ms")),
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
        system.deliver(system.prepare(lab.size(300, 100)), PER_SECOND)  # to warm up
        traffic = system.prepare(lab.size(1500, 100))
        delivered = system.deliver(traffic, PER_SECOND)
    sent_at = dict(zip(traffic.numbers, delivered.sent_at, strict=True))
    waits = [1000 * (arrival.at - sent_at[arrival.message]) for arrival in delivered.arrivals]
    return Measured(median(waits), p99(waits), delivered.cpu_ms_by_kind)
