"""Pull endpoints: how fast a consumer drains one, how soon a waiting pull is answered, and what idle pulls cost."""

import asyncio
import contextlib
import json
import os
import random
import time
from collections.abc import AsyncIterator, Sequence
from statistics import median
from typing import NamedTuple

import uvloop

from webhooks_admin.access import pull_tokens
from webhooks_admin.endpoints import creating

from ...errors import InvalidRun
from ...lab import Lab
from ...meter import Cost, p99
from ...product import Site, drain_backlog, open_site
from ...report import Comparison, Findings, at_least, at_most, compare, each
from ...traffic import client
from ...traffic.workload import number_in, tenant

PULLED, PUSHED = "one consumer, one endpoint", "one worker, one endpoint"
ALONE, BESIDE = "publishing with no waiting pull", "publishing beside the waiting pulls"
WAIT = 30
CONNECTIONS = 16


class Waiting(NamedTuple):
    median_ms: float
    p99_ms: float
    percent_of_a_core: float
    alone: Cost
    beside: Cost


def run(lab: Lab) -> Findings:
    count, idle = lab.size(20_000, 500), lab.size(500, 20)
    costs = lab.interleave(
        {PULLED: lambda: _drain(lab, count), PUSHED: lambda: drain_backlog(lab, count, [lab.receiver.url(0)])}
    )
    rounds = lab.interleave({"waiting pulls": lambda: _wait(lab, idle)})["waiting pulls"]
    costs |= {ALONE: [one.alone for one in rounds], BESIDE: [one.beside for one in rounds]}

    def against_bound(work: str, unit: str, figure: str, bound: float, *, judged: bool = True) -> Comparison:
        target = at_most(1) if judged else None
        return Comparison(work, unit, each(rounds, figure), "the bound", [bound] * len(rounds), target)

    comparisons = [
        compare(f"One consumer drains {count:,} messages", "rate", costs, PULLED, PUSHED, at_least(1)),
        against_bound(f"Publish to a waiting pull, one of {idle + 1}, median", "ms", "median_ms", 100),
        against_bound("The p99 meanwhile", "ms", "p99_ms", 100, judged=False),
        against_bound(f"What {idle} idle pulls add, with the database", "% of a core", "percent_of_a_core", 5),
        compare("Publishing one at a time beside them", "rate", costs, BESIDE, ALONE, at_least(0.9)),
    ]
    return Findings(comparisons, costs)


class _Consumer:
    """The consumer of a new pull endpoint. It makes one call at a time."""

    def __init__(self, site: Site, tenant_name: str) -> None:
        with site.store.write() as tx:
            token = pull_tokens.issue(creating.create_endpoint(tx, tenant_name, kind="pull"))
        self._url, self._headers = site.installation.url, {"authorization": f"Bearer {token}"}
        self.pool = client.Pool(self._url)

    async def call(self, route: str, **body: object) -> bytes:
        url = f"{self._url}/pull/{route}"
        return await self.pool.send(client.request("POST", url, json.dumps(body).encode(), self._headers))

    async def take(self, wait: float = 0) -> tuple[list[int], float]:
        """Pull and report. Return the numbers of the messages, and when they arrived."""
        items, arrived_at = json.loads(await self.call("messages", limit=100, wait=wait))["data"], time.monotonic()
        if not all("webhook-signature" in item["headers"] for item in items):
            raise InvalidRun("A pulled message had no signature.")
        if items:
            await self.call("results", results=[{"receipt": item["receipt"]} for item in items])
        return [number_in(item["body"].encode()) for item in items], arrived_at


def _drain(lab: Lab, count: int) -> Cost:
    async def drain(consumer: _Consumer) -> list[int]:
        numbers: list[int] = []
        with contextlib.closing(consumer.pool):
            while more := (await consumer.take())[0]:
                numbers += more
        return numbers

    with open_site(lab) as site:
        consumer = _Consumer(site, tenant(0))
        site.publish(range(count), 1)
        meter = site.meter([site.installation.start_web("--workers", 1)])
        numbers = uvloop.run(drain(consumer))
        cost = meter.read(count)
        if numbers != list(range(count)):
            raise InvalidRun(f"The consumer did not get the {count} messages once each and in order.")
        site.expect_succeeded(count)
        return cost


def _wait(lab: Lab, idle: int) -> Waiting:
    with open_site(lab) as site:
        timed, consumers = _Consumer(site, tenant(0)), [_Consumer(site, f"idle-{n % 50}") for n in range(idle)]
        site.add_endpoints([(tenant(1), lab.receiver.url(0))])
        site.installation.start_web("--workers", os.cpu_count())
        return uvloop.run(_measure_waiting(site, timed, consumers))


async def _measure_waiting(site: Site, timed: _Consumer, idle: Sequence[_Consumer]) -> Waiting:
    lab = site.lab
    singles = [site.publish_request(2 * number + 1, tenants=2) for number in range(lab.size(1500, 100))]
    await _publish(site, singles[:100])  # to warm up
    alone, baseline = await _publish(site, singles), await _percent_of_a_core(site, lab.size(5, 1))
    async with _waiting(idle, wait := lab.size(WAIT, 2)):
        # In one whole wait every consumer pulls again once.
        percent = await _percent_of_a_core(site, wait) - baseline
        beside, delays = await _publish(site, singles), await _delays(site, timed, lab.size(60, 10))
    return Waiting(median(delays), p99(delays), percent, alone, beside)


@contextlib.asynccontextmanager
async def _waiting(consumers: Sequence[_Consumer], wait: int) -> AsyncIterator[None]:
    """Keep a pull of each consumer waiting. Their waits end at times that are spread evenly, as in real use."""

    async def keep_waiting(consumer: _Consumer, first_wait: float) -> None:
        await consumer.take(first_wait)
        while True:
            await consumer.take(wait)

    for consumer in consumers:
        await consumer.take()
    tasks = [asyncio.create_task(keep_waiting(one, wait * (n + 1) / len(consumers))) for n, one in enumerate(consumers)]
    await asyncio.sleep(2)  # for all of them to have arrived
    yield
    for task, consumer in zip(tasks, consumers, strict=True):
        if task.done():
            task.result()  # It can only have failed.
        task.cancel()
        consumer.pool.close()


async def _percent_of_a_core(site: Site, seconds: float) -> float:
    assert site.installation.web
    meter = site.meter([site.installation.web])
    await asyncio.sleep(seconds)
    cost = meter.read(1)
    return 100 * (cost.cpu_seconds + cost.server_cpu_seconds) / cost.seconds


async def _publish(site: Site, requests: Sequence[bytes]) -> Cost:
    assert site.installation.web
    meter = site.meter([site.installation.web])
    await client.flood(site.installation.url, requests, CONNECTIONS)
    return meter.read(len(requests))


async def _delays(site: Site, consumer: _Consumer, count: int) -> list[float]:
    """Return, for each of `count` messages, the milliseconds from the start of its publish until a pull had it."""
    delays, chance = [], random.Random(0)
    with contextlib.closing(client.Pool(site.installation.url)) as producer, contextlib.closing(consumer.pool):
        for number in range(count):
            taking = asyncio.create_task(consumer.take(WAIT))
            await asyncio.sleep(chance.uniform(0.03, 0.13))  # out of step with the watcher
            published_at = time.monotonic()
            await producer.send(site.publish_request(number, tenants=1))
            numbers, arrived_at = await taking
            if numbers != [number]:
                raise InvalidRun(f"A waiting pull got {numbers} in place of message {number}.")
            delays.append(1000 * (arrived_at - published_at))
    return delays
