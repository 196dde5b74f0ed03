"""How long one message takes through an installation that has nothing else to do."""

import random
import time
from statistics import median
from typing import NamedTuple

from webhooks_admin.tasks.consumer import POLL_INTERVAL

from ...lab import Lab
from ...product import Site, message_body, messages_path, open_site
from ...report import Comparison, Findings, at_most, each
from ...traffic.baselines import JSON
from ...traffic.workload import WARM_UP, payload

TIMES = 5
POLLING_MS = 1000 * POLL_INTERVAL


class Medians(NamedTuple):
    arrival_ms: float
    floor_ms: float  # a no-op request and a bare POST


def run(lab: Lab) -> Findings:
    rounds = lab.interleave({"idle": lambda: _measure(lab, lab.size(60, 10))})["idle"]
    arrival, floor = each(rounds, "arrival_ms"), each(rounds, "floor_ms")
    against = "a no-op request plus a bare POST"
    if lab.backend == "sqlite":
        # So that the same ratio allows the polling interval once.
        floor = [ms + POLLING_MS / TIMES for ms in floor]
        against += f" plus a fifth of the {POLLING_MS:g} ms polling interval"
    return Findings([Comparison("Publish to arrival when idle, median", "ms", arrival, against, floor, at_most(TIMES))])


def _measure(lab: Lab, count: int) -> Medians:
    with open_site(lab, [lab.receiver.url(0)]) as site:
        site.start_serving()
        no_ops, posts, published_at = [], [], []
        for number in range(count):
            no_ops.append(_request(site, "GET", "/healthz").seconds)
            posts.append(_request(site, "POST", lab.receiver.url(1), payload(number)).seconds)
            published_at.append(_request(site, "POST", messages_path(0), message_body(number)).started_at)
        lab.wait_for_arrivals(2 * count)
        site.wait_until_recorded()
        site.expect_succeeded(count + len(WARM_UP))
        arrivals = lab.receiver.collect({(number, endpoint) for number in range(count) for endpoint in (0, 1)})
        waits = [arrival.at - published_at[arrival.message] for arrival in arrivals if arrival.endpoint == 0]
        return Medians(1000 * median(waits), 1000 * (median(no_ops) + median(posts)))


class Timing(NamedTuple):
    started_at: float
    seconds: float


def _request(site: Site, method: str, url: str, body: bytes | None = None) -> Timing:
    # Long enough for everything to fall idle, and out of step with any polling.
    time.sleep(random.uniform(0.02, 0.04))
    start = time.monotonic()
    site.http.request(method, url, content=body, headers=JSON | site.authorization)
    return Timing(start, time.monotonic() - start)
