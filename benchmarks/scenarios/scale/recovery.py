"""One recovery enables many endpoints and sends what they missed, while another tenant's live messages go on."""

import time
from functools import partial
from typing import NamedTuple

from sqlalchemy import update

from tests.support.waiting import wait_for
from webhooks_admin.db.models import Delivery, Endpoint

from ...errors import InvalidRun
from ...lab import Lab
from ...meter import Cost
from ...product import message_body, messages_path, open_site
from ...report import FLAT, Comparison, Findings, at_most, compare, each
from ...seeding import OLD_MESSAGE, seed_endpoints, seed_history
from ...traffic.baselines import JSON
from ...traffic.workload import dealt, tenant

MISSED_EACH = 20
LIVE_EVERY = 0.1


class Recovered(NamedTuple):
    cost: Cost
    longest_live_ms: float


def run(lab: Lab) -> Findings:
    count = lab.size(500, 20)
    few, many = f"recovering {count:,} endpoints", f"recovering {10 * count:,} endpoints"
    rounds = lab.interleave({few: partial(_recover, lab, count), many: partial(_recover, lab, 10 * count)})
    costs = {name: each(results, "cost") for name, results in rounds.items()}
    live = each(rounds[many], "longest_live_ms")
    comparisons = [
        compare(f"{many.capitalize()} with {MISSED_EACH} deliveries each", "seconds", costs, many, few, at_most(12)),
        compare("The worker's memory meanwhile", "peak_mb", costs, many, few, FLAT),
        Comparison("The slowest live message meanwhile", "ms", live, "one second", [1000] * len(live), at_most(1)),
    ]
    return Findings(comparisons, costs)


def _recover(lab: Lab, endpoints: int) -> Recovered:
    missed = endpoints * MISSED_EACH
    with open_site(lab, [lab.receiver.url(0)]) as site:
        site.start_serving()
        seed_endpoints(site, [(tenant(number), lab.receiver.url(number)) for number in range(1, endpoints + 1)])
        with site.store.write() as tx:
            hit = update(Endpoint).where(Endpoint.tenant != tenant(0))
            tx.execute(
                hit.values(
                    disabled_at=tx.now, disabled_reason="failures", failing_since=tx.now, last_attempt_was_fast=False
                )
            )
        seed_history(site, missed, failing=1, first_endpoint=1)
        api = partial(site.http.request, headers=JSON | site.authorization)

        meter, published_at = site.meter(), []
        recovery = api("POST", "/api/v1/recoveries", json={"since": "2000-01-01"}).json()
        while recovery["status"] == "running" or recovery["waiting"]:
            published_at.append(time.monotonic())
            api("POST", messages_path(0), content=message_body(len(published_at) - 1))
            meter.sample_memory()
            time.sleep(LIVE_EVERY)
            recovery = api("GET", f"/api/v1/recoveries/{recovery['id']}").json()
        cost = meter.read(missed)

        if (recovery["enabled"], recovery["queued"], recovery["arrived"]) != (endpoints, missed, missed):
            raise InvalidRun(f"Not exactly {missed} deliveries of {endpoints} endpoints arrived: {recovery}")
        wait_for(lambda: not site.count(Delivery, Delivery.status != "succeeded"), "the live messages")
        arrivals = lab.receiver.collect(dealt(range(len(published_at)), 1), ignoring=OLD_MESSAGE)
        return Recovered(cost, 1000 * max(arrival.at - published_at[arrival.message] for arrival in arrivals))
