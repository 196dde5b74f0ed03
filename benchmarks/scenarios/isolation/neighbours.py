"""What two healthy tenants notice of other tenants' trouble: one publishes steadily, and one has a backlog."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import inf
from typing import NamedTuple

import uvloop

from tests.support.waiting import wait_for
from webhooks_admin.db.models import Delivery, QueuedDelivery

from ...errors import InvalidRun
from ...lab import Lab, say
from ...meter import p99
from ...product import Site, open_site
from ...report import Comparison, Findings, at_least, at_most, each
from ...seeding import seed_endpoints, seed_waiting
from ...traffic import client
from ...traffic.receiver import DELAYS
from ...traffic.workload import tenant

PER_SECOND = 100
STEADY, BUSY = 0, 1  # the healthy tenants, and their endpoints at the receiver


class Noticed(NamedTuple):
    p99_ms: float
    rate: float


def run(lab: Lab) -> Findings:
    many, backlog = lab.size(10_000, 100), lab.size(300_000, 20_000)
    troubles = {
        f"Beside {many:,} hanging endpoints of one tenant": partial(_hanging, ["noisy"] * many),
        f"Beside {many // 2:,} tenants with a hanging endpoint each": partial(
            _hanging, [f"noisy-{number}" for number in range(many // 2)]
        ),
        f"While an endpoint with {backlog:,} waiting is disabled": partial(_disabling, backlog),
    }
    return beside(lab, troubles)


def beside(lab: Lab, troubles: Mapping[str, Callable[[Site], Noticed]]) -> Findings:
    sides = {"calm": measure, **troubles}
    rounds = lab.interleave({name: partial(_with_healthy_tenants, lab, side) for name, side in sides.items()})
    calm_rate, allowed_ms = each(rounds["calm"], "rate"), [2 * ms + 50 for ms in each(rounds["calm"], "p99_ms")]
    comparisons = []
    for name in troubles:
        rate, latency = each(rounds[name], "rate"), each(rounds[name], "p99_ms")
        comparisons += [
            Comparison(f"{name}: a backlog's rate", "a second", rate, "when calm", calm_rate, at_least(0.8)),
            Comparison("The p99 meanwhile", "ms", latency, "twice the calm one plus 50 ms", allowed_ms, at_most(1)),
        ]
    return Findings(comparisons)


def _with_healthy_tenants(lab: Lab, side: Callable[[Site], Noticed]) -> Noticed:
    with open_site(lab, [lab.receiver.url(STEADY), lab.receiver.url(BUSY, "slow")]) as site:
        site.start_serving()
        return side(site)


def _hanging(tenants: list[str], site: Site) -> Noticed:
    receiver = site.lab.receiver
    seed_endpoints(site, [(name, receiver.url(number, "hanging")) for number, name in enumerate(tenants)])
    seed_waiting(site, set(tenants), messages=3)
    site.settle()
    site.release()
    wait_for(lambda: receiver.hanging() >= min(len(tenants), 500), "hanging requests")
    return measure(site)


def _disabling(backlog: int, site: Site) -> Noticed:
    [endpoint_id] = seed_endpoints(site, [("noisy", site.lab.receiver.url(2, "hanging"))])
    seed_waiting(site, ["noisy"], messages=backlog)
    site.settle()
    site.release()
    wait_for(site.lab.receiver.hanging, "hanging requests")

    def disable() -> float:
        began, path = time.monotonic(), f"/api/v1/tenants/noisy/endpoints/{endpoint_id}/disable"
        site.http.post(path, headers=site.authorization, timeout=600)
        say(f"    disabling took {time.monotonic() - began:.0f} s")
        if site.count(QueuedDelivery, QueuedDelivery.endpoint_id == endpoint_id, QueuedDelivery.status == "pending"):
            raise InvalidRun("The endpoint was disabled, but deliveries still wait for it.")
        return time.monotonic()

    with ThreadPoolExecutor(1) as pool:
        return measure(site, lambda: pool.submit(disable).result)


def measure(site: Site, begin_trouble: Callable[[], Callable[[], float]] = lambda: lambda: inf) -> Noticed:
    """For two timeouts, so that hanging requests end and are replaced meanwhile, or until the trouble ends."""
    seconds = site.lab.size(22, 2)
    steady = range(seconds * PER_SECOND)
    most_per_second = site.store.settings.max_in_flight_per_endpoint / DELAYS["slow"]
    backlog = range(10**6 + BUSY, 10**6 + 2 * int(seconds * most_per_second), 2)
    site.publish(backlog, tenants=2)
    requests = [site.publish_request(number, tenants=1) for number in steady]
    site.release()
    trouble_ended_at = begin_trouble()
    sent_at = uvloop.run(client.pace(site.installation.url, requests, PER_SECOND))
    start, end = sent_at[0], min(sent_at[-1], trouble_ended_at())

    expected = {(number, STEADY) for number in steady} | {(number, BUSY) for number in backlog}
    site.lab.wait_for_arrivals(len(expected))
    healthy = (Delivery.tenant.in_([tenant(STEADY), tenant(BUSY)]), Delivery.status != "succeeded")
    wait_for(lambda: not site.count(Delivery, *healthy), "every success to be recorded")
    arrivals = site.lab.receiver.collect(expected)
    own = [(sent_at[arrival.message], arrival.at) for arrival in arrivals if arrival.endpoint == STEADY]
    drained = sum(arrival.endpoint == BUSY and start <= arrival.at <= end for arrival in arrivals)
    return Noticed(1000 * p99([at - sent for sent, at in own if sent <= end]), drained / (end - start))
