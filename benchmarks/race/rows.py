"""The measurements, each of which takes a running product and returns its figures by name."""

import asyncio
import math
from statistics import median
from typing import Any

import psutil
import uvloop

from ..errors import InvalidRun
from ..lab import say
from ..meter import p99
from ..traffic.workload import ENDPOINTS
from .load import Audience, Traffic
from .running import Running

Figures = dict[str, Any]

PLAIN = Audience("plain", ENDPOINTS)
TLS = Audience("tls", ENDPOINTS, behaviour="slow", origin="https://127.0.0.1")
STEADY_RATE = 100
BACKLOG, BACKLOG_TENANTS, FAN_OUT = 100_000, 100, 10
HANGING_ENDPOINTS = 1000

_SECONDS_BETWEEN_HANGING_MESSAGES = 5
_STEP = 0.1  # between two rates that are tried
_MOST_TRIES = 12


def idle(running: Running) -> Figures:
    return _memory(running)


def latency(running: Running) -> Figures:
    _warm_up(running, PLAIN)
    traffic = running.traffic(PLAIN)
    uvloop.run(traffic.offer(STEADY_RATE, running.lab.size(15, 1)))
    running.finish(traffic)
    return _waits(traffic)


def warm_up_fully(running: Running, audience: Audience, batch: int) -> None:
    """Get as many connections opened as the highest rate needs."""
    saturation(running, audience, batch, seconds=1.5)
    running.analyze()


def saturation(running: Running, audience: Audience, batch: int, seconds: float) -> float:
    """Publish as fast as the product answers for so many seconds, and return the deliveries a second."""
    traffic = running.traffic(audience, batch)
    uvloop.run(traffic.flood(seconds=seconds, messages=100 if running.lab.quick else math.inf))
    running.finish(traffic)
    return traffic.rate


def highest_rate(running: Running, audience: Audience, batch: int, earlier: Figures | None) -> Figures:
    """Find a rate that is sustained with a p99 under a second, stepping down from an estimate.

    The estimate is one step under the saturation rate. A later round starts from the rate of the `earlier` round,
    or one step higher if that rate was sustained easily.
    """
    lab = running.lab
    seconds, limit = lab.size(lab.race.seconds, 1), lab.size(1, 60)
    warm_up_fully(running, audience, batch)
    if not earlier:
        rate = (1 - _STEP) * saturation(running, audience, batch, seconds=4)
    elif earlier["tries"] == 1 and earlier["p99_ms"] < 500 and earlier["machine_busy_percent"] < 90:
        rate = earlier["rate"] / (1 - _STEP)
    else:
        rate = earlier["rate"]

    for tries in range(1, _MOST_TRIES + 1):
        traffic = running.traffic(audience, batch)
        cpu, disk = running.cpu_time(), running.disk_bytes()
        psutil.cpu_percent()  # starts the interval that the next call reports on
        uvloop.run(traffic.offer(rate, seconds, limit))
        machine_busy = psutil.cpu_percent()
        recorded_at = running.finish(traffic)
        cpu_ms = running.cpu_time().ms_each(cpu, traffic.arrived)
        waits = _waits(traffic)
        if waits["p99_ms"] < 1000 * limit:
            return {
                "rate": rate,
                "seconds": seconds,
                "tries": tries,
                "batch": batch,
                "machine_busy_percent": machine_busy,
                "recorded_after_s": recorded_at - traffic.began - seconds,
                "cpu_ms": sum(cpu_ms.values()),
                "cpu_ms_by_kind": cpu_ms,
                "disk_kb": (running.disk_bytes() - disk) / 1024 / traffic.arrived,
                **_memory(running),
                **waits,
            }
        lasted = traffic.messages / rate
        say(f"    {rate:,.0f} a second failed after {lasted:.0f} s, and {traffic.rate:,.0f} a second arrived")
        rate = max(min((1 - _STEP) * rate, (1 - _STEP / 2) * traffic.rate), (1 - 2 * _STEP) * rate)
    raise InvalidRun(f"No rate down to {rate:.0f} a second had a p99 under {limit} s.")


def backlog(running: Running) -> Figures:
    """Publish a burst of messages that each go to ten endpoints, and time it until the last attempt is recorded."""
    lab = running.lab
    audience = Audience("backlog", lab.size(BACKLOG_TENANTS, 5), FAN_OUT)
    traffic = running.traffic(audience, running.product.BATCH)
    cpu = running.cpu_time()
    uvloop.run(traffic.flood(messages=lab.size(BACKLOG, 1000) // FAN_OUT))
    seconds = running.finish(traffic) - traffic.began
    return {"seconds": seconds, "cpu_ms_by_kind": running.cpu_time().ms_each(cpu, traffic.arrived), **_waits(traffic)}


def hanging(running: Running) -> Figures:
    """Publish steadily to one tenant, while another tenant's endpoints are sent messages and never answer.

    The run is longer than the timeout, so it includes the work of giving up on requests and of recording them.
    """
    lab = running.lab
    healthy = Audience("healthy", 1)
    stuck = running.traffic(Audience("hanging", 1, lab.size(HANGING_ENDPOINTS, 20), "hanging"))
    _warm_up(running, healthy)
    traffic = running.traffic(healthy)

    async def publish_to_both() -> int:
        async with asyncio.TaskGroup() as tasks:
            background = tasks.create_task(stuck.publish_every(_SECONDS_BETWEEN_HANGING_MESSAGES))
            async with asyncio.timeout(60):
                while not lab.receiver.hanging():
                    await asyncio.sleep(0.05)
            await traffic.offer(STEADY_RATE, lab.size(15, 1))
            background.cancel()
        return lab.receiver.hanging()

    requests = uvloop.run(publish_to_both())
    running.finish(traffic)
    return {"hanging_requests": requests, **_waits(traffic)}


def _warm_up(running: Running, audience: Audience) -> None:
    traffic = running.traffic(audience)
    uvloop.run(traffic.offer(STEADY_RATE, seconds=1))
    running.finish(traffic)


def _waits(traffic: Traffic) -> Figures:
    waits = traffic.waits_ms()
    return {
        "median_ms": median(waits),
        "p99_ms": p99(waits),
        "deliveries": traffic.arrived,
        "repeated_arrivals": traffic.repeated_arrivals,
        "repeated_publishes": traffic.repeated_publishes,
    }


def _memory(running: Running) -> Figures:
    by_kind = running.memory_mb()
    total = sum(by_kind.values())
    return {"memory_mb": total, "own_memory_mb": total - by_kind["PostgreSQL"], "memory_mb_by_kind": by_kind}
