"""A large backlog is frozen, retracted, brought back by an undo and sent, while one healthy tenant publishes."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import inf
from typing import NamedTuple

import uvloop
from sqlalchemy import select, update

from tests.support.waiting import wait_for
from webhooks_admin.db.models import ChunkedJob, Endpoint, QueuedDelivery
from webhooks_admin.incidents import freezes, retractions
from webhooks_admin.incidents.selector import Selector
from webhooks_admin.publishing import publisher
from webhooks_admin.values.times import EPOCH

from ...errors import InvalidRun
from ...lab import Lab, say
from ...meter import Cost, p99
from ...product import Site, open_site
from ...report import FLAT, Comparison, Findings, at_most, each
from ...seeding import seed_endpoints
from ...traffic import client
from ...traffic.workload import dealt, payload, tenant
from .neighbours import PER_SECOND

WRONG = Selector(event_type="invoice.wrong")
_GIVE_UP_SECONDS = 300


class Incident(NamedTuple):
    """The healthy tenant's p99 at three times, and the cost of each step."""

    calm_ms: float
    parking_ms: float
    parked_ms: float
    memory_before_mb: float
    parking: Cost
    retracting: Cost
    undoing: Cost
    lifting: Cost


def run(lab: Lab) -> Findings:
    count, endpoints = lab.size(100_000, 2000), lab.size(2000, 40)
    [rounds] = lab.interleave({"an incident": partial(_incident, lab, count, endpoints)}).values()
    figure, frozen = partial(each, rounds), f"{count:,} frozen deliveries of {endpoints:,} endpoints"
    allowed = "the calm one plus 50 ms", [ms + 50 for ms in figure("calm_ms")], at_most(1)
    minute = "one minute", [60] * len(rounds), at_most(1)
    before = "before", figure("memory_before_mb"), FLAT
    comparisons = [
        Comparison(f"Another tenant's p99 while {frozen} are parked", "ms", figure("parking_ms"), *allowed),
        Comparison("The p99 once they are all parked", "ms", figure("parked_ms"), *allowed),
        Comparison("Retracting them", "s", figure("retracting.seconds"), *minute),
        Comparison("The worker's memory meanwhile", "MB", figure("retracting.peak_mb"), *before),
        Comparison("Undoing that, until all are parked again", "s", figure("undoing.seconds"), *minute[:2]),
        Comparison("Lifting the freeze, until all have arrived", "s", figure("lifting.seconds"), *minute[:2]),
    ]
    steps = ("parking", "retracting", "undoing", "lifting")
    return Findings(comparisons, {f"{step} frozen deliveries": [getattr(r, step) for r in rounds] for step in steps})


def _incident(lab: Lab, count: int, endpoints: int) -> Incident:
    with open_site(lab, [lab.receiver.url(0)]) as site:
        site.start_serving()
        seed_endpoints(site, [(tenant(n), lab.receiver.url(n)) for n in range(1, endpoints + 1)])
        calm_ms = _healthy_p99(site)
        with site.store.write() as tx:
            # Workers take more fast endpoints at once than untried ones, which is harder on the healthy tenant.
            tx.execute(update(Endpoint).values(last_attempt_was_fast=True))
            freeze_id = freezes.freeze(tx, WRONG).id
        wrong = {(number, 1 + number % endpoints) for number in range(count)}
        site.publish_held(
            (publisher.NewMessage(tenant(to), str(WRONG.event_type), payload(n)) for n, to in wrong),
            publisher.MAX_BATCH,
        )
        site.settle()

        with ThreadPoolExecutor(1) as pool:
            began, parking = time.monotonic(), pool.submit(_step, site, "parking", count)
            parking_ms = _healthy_p99(site, lambda: began + parking.result().seconds)
        parked_ms, memory_before_mb = _healthy_p99(site), site.meter().read(count).peak_mb

        with site.store.write() as tx:
            retraction_id = retractions.retract(tx, WRONG, EPOCH).id
        retracting = _step(site, "retracting", count)
        with site.store.write() as tx:
            retractions.undo(tx, retraction_id)
        undoing = _step(site, "undoing", count)
        with site.store.write() as tx:
            row = retractions.find_retraction(tx, retraction_id)
            if (row.messages, row.cancelled, row.redelivered, lab.receiver.arrived()) != (count, count, count, 0):
                raise InvalidRun(f"Not exactly {count} deliveries were held, cancelled and queued again.")
            freezes.lift(tx, freeze_id)
        lifting = _step(site, "lifting", count, arrivals=count)
        lab.receiver.collect(wrong)
        costs = parking.result(), retracting, undoing, lifting
        return Incident(calm_ms, parking_ms, parked_ms, memory_before_mb, *costs)


def _step(site: Site, name: str, count: int, arrivals: int = 0) -> Cost:
    """Queue the site's held jobs, and measure until no chunked job runs and no wrong message is due."""
    meter = site.meter()
    due = select(QueuedDelivery.id).where(QueuedDelivery.due_at.is_not(None), QueuedDelivery.tenant != tenant(0))

    def is_done() -> bool:
        meter.sample_memory()
        with site.store.read() as tx:
            return not (tx.execute(select(ChunkedJob.kind)).first() or tx.execute(due.limit(1)).first())

    site.release()
    site.lab.wait_for_arrivals(arrivals, meter)
    wait_for(is_done, name, timeout=_GIVE_UP_SECONDS, every=0.25)
    cost = meter.read(count)
    say(
        f"    {name}: {cost.seconds:.1f} s, CPU {cost.cpu_seconds:.1f} s and {cost.server_cpu_seconds:.1f} s in servers"
    )
    return cost


def _healthy_p99(site: Site, until: Callable[[], float] = lambda: inf) -> float:
    """Publish steadily, and return the p99 in milliseconds of the messages that were published before `until()`."""
    numbers = range(site.lab.size(8, 1) * PER_SECOND)
    requests = [site.publish_request(number, tenants=1) for number in numbers]
    sent_at = uvloop.run(client.pace(site.installation.url, requests, PER_SECOND))
    site.lab.wait_for_arrivals(len(numbers))
    end = max(until(), sent_at[1])
    arrivals = site.lab.receiver.collect(dealt(numbers, 1))
    p99_ms = 1000 * p99([each.at - sent_at[each.message] for each in arrivals if sent_at[each.message] <= end])
    say(f"    p99 {p99_ms:.0f} ms")
    return p99_ms
