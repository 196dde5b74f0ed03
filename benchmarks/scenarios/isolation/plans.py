"""What plans cost: a tenant far over its publish limit, a retention for each of many tenants, and having no plan.

For the last of these, give `--against` a commit from before there were plans.
"""

import asyncio
import random
import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial

import uvloop
from sqlalchemy import update

from webhooks_admin.db.models import Delivery, Tenant
from webhooks_admin.plans.editing import update_tenant
from webhooks_admin.retention import pruning

from ...errors import InvalidRun
from ...lab import Lab
from ...meter import p99
from ...product import BATCH, BATCH_PATH, Site, message_body, messages_path, open_site
from ...releases import Release
from ...report import Comparison, Findings, at_least, at_most
from ...seeding import SPAN, seed_endpoints, seed_history
from ...system import both_releases, compare_cpu, open_system
from ...traffic import client
from ...traffic.workload import tenant

STEADY, RUNAWAY = 0, 1  # The two tenants, and their endpoints at the receiver.
STEADY_PER_SECOND = 100
LIMIT = 600
RUNAWAY_PER_SECOND = 100 * LIMIT // 60


def run(lab: Lab) -> Findings:
    return Findings([*_runaway(lab), *_pruning(lab), *_no_plan(lab)])


def _runaway(lab: Lab) -> list[Comparison]:
    ways = {"one at a time": _single_request, f"in batches of {BATCH}": _batch_request}
    sides = {name: partial(_steady_p99_ms, lab, make) for name, make in {"calm": None, **ways}.items()}
    rounds = lab.interleave(sides)
    allowed = [calm + 100 for calm in rounds["calm"]]
    work = f"A tenant's p99 from publish to arrival, while another publishes 100 times its limit of {LIMIT}"
    return [
        Comparison(f"{work}, {way}", "ms", rounds[way], "the calm one plus 100 ms", allowed, at_most(1)) for way in ways
    ]


def _single_request(site: Site, first: int) -> tuple[bytes, int]:
    """Return a request and its number of messages. They have idempotency keys, as those of the Python client do."""
    url, headers = site.installation.url + messages_path(RUNAWAY), {"idempotency-key": str(first)}
    return client.request("POST", url, message_body(first), site.authorization | headers), 1


def _batch_request(site: Site, first: int) -> tuple[bytes, int]:
    entries = (message_body(n, tenant=tenant(RUNAWAY), idempotency_key=str(n)) for n in range(first, first + BATCH))
    body = b'{"messages":[%b]}' % b",".join(entries)
    return client.request("POST", site.installation.url + BATCH_PATH, body, site.authorization), BATCH


def _steady_p99_ms(lab: Lab, make_request: Callable[[Site, int], tuple[bytes, int]] | None) -> float:
    seconds = lab.size(5, 1)
    with open_site(lab, [lab.receiver.url(STEADY), lab.receiver.url(RUNAWAY)]) as site:
        site.start_serving()
        with site.store.write() as tx:
            update_tenant(tx, tenant(RUNAWAY), publish_limit_per_minute=LIMIT)
        time.sleep(1)  # The web process notices a new limit within this time.
        steady = [site.publish_request(number, tenants=1) for number in range(seconds * STEADY_PER_SECOND)]
        runaway, number, size = [], 0, 1
        while make_request and number < seconds * RUNAWAY_PER_SECOND:
            request, size = make_request(site, number)
            runaway.append(request)
            number += size

        async def publish() -> list[float]:
            url = site.installation.url
            flooding = client.pace(url, runaway, RUNAWAY_PER_SECOND / size, refusal=429)
            return (await asyncio.gather(client.pace(url, steady, STEADY_PER_SECOND), flooding))[0]

        before, began = site.count(Delivery), time.monotonic()
        sent_at = uvloop.run(publish())
        allowance = LIMIT * (1 + (time.monotonic() - began) / 60)
        accepted = site.count(Delivery) - before - len(steady)
        if runaway and not 0.9 * LIMIT <= accepted <= 1.1 * allowance + size:
            raise InvalidRun(f"{accepted} messages were accepted on an allowance of {allowance:.0f}.")
        lab.wait_for_arrivals(len(steady) + accepted)
        own = [(message, at) for message, endpoint, at in lab.receiver.take() if endpoint == STEADY]
        if sorted(message for message, _ in own) != list(range(len(steady))):
            raise InvalidRun("The steady tenant's messages did not each arrive once.")
        return 1000 * p99([at - sent_at[message] for message, at in own])


def _pruning(lab: Lab) -> list[Comparison]:
    tenants = lab.size(20_000, 500)
    sides = {name: partial(_pruning_rates, lab, tenants, own) for name, own in (("plans", True), ("usual", False))}
    planned, usual = (list(zip(*rounds, strict=True)) for rounds in lab.interleave(sides).values())
    work = f"Pruning for {tenants:,} tenants that each have their own retention"
    return [
        Comparison(work, "payloads a second", planned[0], "with one retention", usual[0], at_least(0.5)),
        Comparison("The same again a day later", "payloads a second", planned[1], "with one retention", usual[1]),
    ]


def _pruning_rates(lab: Lab, tenants: int, own_retentions: bool) -> list[float]:
    """Prune a week of history, of which half has expired, and then prune what expires in one more day."""
    with open_site(lab, payload_retention=f"{SPAN.total_seconds() / 2:.0f}s") as site:
        seed_endpoints(site, [(tenant(index), lab.receiver.url(0)) for index in range(tenants)])
        if own_retentions:
            chance, longest = random.Random(0), int(SPAN.total_seconds())
            plans = [{"id": tenant(i), "payload_retention": chance.randint(3600, longest)} for i in range(tenants)]
            with site.store.write() as tx:
                tx.session.execute(update(Tenant), plans)
        seed_history(site, lab.size(60_000, 3000), failing=0, in_turn=False)
        rates, now = [], site.store.clock()
        for later in (timedelta(0), timedelta(days=1)):
            site.store.clock = partial(now.__add__, later)
            began = time.monotonic()
            rates.append(pruning.prune(site.store)["payloads"] / (time.monotonic() - began))
        return rates


def _no_plan(lab: Lab) -> list[Comparison]:
    ours, theirs = both_releases(lab, _cpu_without_plans)
    return [
        compare_cpu(
            f"With no plan, from publish to record, {way}",
            [measured[way] for measured in ours],
            lab.against,
            [measured[way] for measured in theirs],
            at_most(1.05),
        )[0]
        for way in ours[0]
    ]


def _cpu_without_plans(lab: Lab, release: Release) -> dict[str, dict[str, float]]:
    with open_system(lab, release, lab.receiver.urls()) as system:
        system.start_worker()
        system.deliver_batches(lab.size(1000, 100))  # This warms up the processes.
        return {
            "one at a time": system.deliver(system.prepare(lab.size(1500, 100))).cpu_ms_by_kind,
            f"in batches of {BATCH}": system.deliver_batches(lab.size(15_000, 300)).cpu_ms_by_kind,
        }
