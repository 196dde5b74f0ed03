"""The whole way, from a producer's first call to the last recorded result, to receivers like those on the internet."""

import os
from collections.abc import Callable
from functools import partial

import uvloop

from ..lab import Lab
from ..meter import Cost
from ..peers.running import CELERY, RunningPeer
from ..product import BATCH, BATCH_PATH, Site, batch_body, open_site
from ..report import Findings, at_least, compare
from ..traffic import client
from ..traffic.workload import WARM_UP, dealt

TLS = "https://127.0.0.1"
CONNECTIONS = 16
BATCHED, SINGLE = f"publish to record, in batches of {BATCH}", "publish to record, one at a time"
PEER = f"{CELERY.name}, publish to record"


def run(lab: Lab) -> Findings:
    # Each gets work for about as many seconds.
    costs = lab.interleave(
        {
            BATCHED: partial(_product, lab, lab.size(20_000, 300), _in_batches),
            SINGLE: partial(_product, lab, lab.size(3000, 100), _singly),
            PEER: partial(_peer, lab, lab.size(1500, 50)),
        }
    )
    work = "Publish to record, over TLS, with replies after 100 ms"
    comparisons = [
        compare(work, "rate", costs, BATCHED, PEER, at_least(10)),
        compare("The same, publishing one at a time", "rate", costs, SINGLE, PEER),
    ]
    return Findings(comparisons, costs)


def _product(lab: Lab, count: int, publish: Callable[[Site, range], None]) -> Cost:
    # One receiver makes all 50 endpoints' handshakes, which can take it over 5 s. A retry would come a minute later.
    with open_site(lab, lab.receiver.urls("slow", TLS), connect_timeout=30, total_timeout=30) as site:
        site.start_serving(workers=os.cpu_count() or 1)
        assert site.installation.web
        meter = site.meter([site.installation.web, *site.workers])
        publish(site, range(count))
        lab.wait_for_arrivals(count, meter)
        site.wait_until_recorded()
        cost = meter.read(count)
        lab.receiver.collect(dealt(range(count)))
        site.expect_succeeded(count + len(WARM_UP))
        return cost


def _in_batches(site: Site, numbers: range) -> None:
    """One thread that waits for each answer, as the peer's producer is."""
    for start in numbers[::BATCH]:
        site.http.post(BATCH_PATH, content=batch_body(numbers[start : start + BATCH]), headers=site.authorization)


def _singly(site: Site, numbers: range) -> None:
    uvloop.run(client.flood(site.installation.url, map(site.publish_request, numbers), CONNECTIONS))


def _peer(lab: Lab, count: int) -> Cost:
    with RunningPeer(lab, CELERY) as running:
        running.start("slow", TLS)
        return running.publish_to_record(count)
