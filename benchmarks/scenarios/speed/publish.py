"""How fast the web process accepts messages, on all cores and with no worker beside it."""

import os
from collections.abc import Sequence
from functools import partial

import uvloop

from webhooks_admin.db.models import Delivery

from ...errors import InvalidRun
from ...lab import Lab
from ...meter import Cost
from ...product import BATCH, BATCH_PATH, Site, batch_body, open_site
from ...report import Findings, at_least, compare
from ...traffic import client

CONNECTIONS = 16
SINGLE_TARGETS = {"postgresql": 0.3, "sqlite": 0.25}
NO_OP, SINGLE, BATCHED = "no-op route", "publishing one at a time", f"publishing in batches of {BATCH}"


def run(lab: Lab) -> Findings:
    with open_site(lab, lab.receiver.urls()) as site:
        site.installation.start_web("--workers", os.cpu_count())
        no_ops = [client.request("GET", f"{site.installation.url}/healthz")] * lab.size(8000, 200)
        singles = [site.publish_request(number) for number in range(lab.size(1500, 100))]
        batch = client.request("POST", site.installation.url + BATCH_PATH, batch_body(range(BATCH)), site.authorization)
        batches = [batch] * lab.size(150, 5)
        _flood(site, singles[:100], 1)  # to warm up
        costs = lab.interleave(
            {
                NO_OP: partial(_flood, site, no_ops, 0),
                SINGLE: partial(_flood, site, singles, 1),
                BATCHED: partial(_flood, site, batches, BATCH),
            }
        )
    comparisons = [
        compare(SINGLE.capitalize(), "rate", costs, SINGLE, NO_OP, at_least(SINGLE_TARGETS[lab.backend])),
        compare(BATCHED.capitalize(), "rate", costs, BATCHED, SINGLE, at_least(10)),
    ]
    return Findings(comparisons, costs)


def _flood(site: Site, requests: Sequence[bytes], messages_each: int) -> Cost:
    """The cost of each message, or of each request if it holds none."""
    assert site.installation.web
    before, messages = site.count(Delivery), len(requests) * messages_each
    meter = site.meter([site.installation.web])
    uvloop.run(client.flood(site.installation.url, requests, CONNECTIONS))
    cost = meter.read(messages or len(requests))
    if (stored := site.count(Delivery) - before) != messages:
        raise InvalidRun(f"{messages} messages were accepted, but {stored} deliveries are stored.")
    return cost
