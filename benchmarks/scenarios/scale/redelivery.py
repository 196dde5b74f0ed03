"""A worker queues an endpoint's failed deliveries in bulk while that endpoint's live messages go on."""

import time
from functools import partial
from typing import NamedTuple

from tests.support.waiting import wait_for
from webhooks_admin.db.models import Delivery

from ...errors import InvalidRun
from ...lab import Lab
from ...meter import Cost
from ...product import message_body, messages_path, open_site
from ...report import FLAT, Comparison, Findings, at_most, compare, each
from ...seeding import OLD_MESSAGE, seed_history
from ...traffic.baselines import JSON
from ...traffic.workload import WARM_UP, dealt, tenant

# Keeps sending from taking the cores, and makes live messages compete with the bulk for every turn.
RATE_LIMIT = 6000
LIVE_EVERY = 0.05


class Redelivered(NamedTuple):
    cost: Cost
    longest_live_ms: float


def run(lab: Lab) -> Findings:
    count = lab.size(10_000, 500)
    few, many = f"queueing {count:,}", f"queueing {10 * count:,}"
    rounds = lab.interleave({few: partial(_redeliver, lab, count), many: partial(_redeliver, lab, 10 * count)})
    costs = {name: each(results, "cost") for name, results in rounds.items()}
    live = each(rounds[many], "longest_live_ms")
    comparisons = [
        compare(f"Bulk redelivery, {many}", "seconds", costs, many, few, at_most(12)),
        compare("The worker's memory meanwhile", "peak_mb", costs, many, few, FLAT),
        Comparison("The slowest live message meanwhile", "ms", live, "one second", [1000] * len(live), at_most(1)),
    ]
    return Findings(comparisons, costs)


def _redeliver(lab: Lab, count: int) -> Redelivered:
    with open_site(lab, [lab.receiver.url(0)], rate_limit_per_minute=RATE_LIMIT) as site:
        seed_history(site, count, failing=1)
        site.start_serving()
        api = partial(site.http.request, headers=JSON | site.authorization)
        root = f"/api/v1/tenants/{tenant(0)}"

        meter, published_at = site.meter(), []
        start = f"{root}/endpoints/{site.endpoint_ids[0]}/redeliver-failed"
        redelivery = api("POST", start, json={"since": "2000-01-01"}).json()
        while redelivery["status"] == "running":
            published_at.append(time.monotonic())
            api("POST", messages_path(0), content=message_body(len(published_at) - 1))
            meter.sample_memory()
            time.sleep(LIVE_EVERY)
            redelivery = api("GET", f"{root}/redeliveries/{redelivery['id']}").json()
        cost = meter.read(count)

        if {redelivery["queued"], site.count(Delivery, Delivery.series == 2)} != {count}:
            raise InvalidRun(f"Not exactly {count} deliveries were queued: {redelivery}")
        live = (Delivery.series == 1, Delivery.status == "succeeded")
        wait_for(lambda: site.count(Delivery, *live) == len(published_at) + len(WARM_UP), "the live messages")
        arrivals = lab.receiver.collect(dealt(range(len(published_at)), 1), ignoring=OLD_MESSAGE)
        return Redelivered(cost, 1000 * max(arrival.at - published_at[arrival.message] for arrival in arrivals))
