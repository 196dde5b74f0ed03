"""Steady traffic goes on for ten retention periods, while the worker prunes. Disk and CPU should level off.

A period lasts seconds instead of 90 days, so what happens on a timer is hurried too: pruning is started twice a second
instead of every ten minutes, and PostgreSQL's `autovacuum_naptime` is its least, one second, instead of a minute.
Both are still far rarer for each period than in a real installation.
"""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from webhooks_admin.chunked import Continue, Kind
from webhooks_admin.db.store import Store
from webhooks_admin.settings import load_settings
from webhooks_admin.tasks import Queue

from ...errors import InvalidRun
from ...lab import Lab, say
from ...releases import THIS_CODE
from ...report import FLAT, Comparison, Findings
from ...system import System, open_system

PERIODS = 10
BATCH = 10
PRUNE_EVERY = 0.5


class Period(NamedTuple):
    disk_mb: float  # the most by which the database was larger than before the traffic
    cpu_ms: float  # for each delivery


def run(lab: Lab) -> Findings:
    if lab.backend == "postgresql":
        lab.postgres.query("ALTER SYSTEM SET autovacuum_naptime = '1s'")
        lab.postgres.query("SELECT pg_reload_conf()")
    seconds = lab.size(8, 2)
    rounds = lab.interleave({"steady traffic": lambda: _periods(lab, seconds)})["steady traffic"]

    def worst(work: str, unit: str, figure: str) -> Comparison:
        figures = [[getattr(period, figure) for period in periods] for periods in rounds]
        later, second = [max(own[2:]) for own in figures], [own[1] for own in figures]
        return Comparison(work, unit, later, "the second period", second, FLAT)

    return Findings(
        [
            worst(f"{PERIODS} retention periods of {seconds} s: disk in the worst later one", "MB", "disk_mb"),
            worst("The whole system in the worst later one", "ms of CPU each", "cpu_ms"),
        ]
    )


def _periods(lab: Lab, seconds: int) -> list[Period]:
    per_second = lab.size(700, 100)
    # Payloads are kept for about a third of the time, as they are by default.
    retentions = {"history_retention": f"{seconds}s", "payload_retention": f"{round(seconds / 3)}s"}
    with (
        open_system(lab, THIS_CODE, lab.receiver.urls(), **retentions) as system,
        contextlib.closing(Store(load_settings(environ=system.installation.environment()))) as store,
        contextlib.closing(Queue(store)) as queue,
        ThreadPoolExecutor(1) as producer,
    ):
        system.start_worker()
        empty = system.database.disk_bytes()
        traffic = system.prepare(PERIODS * seconds * per_second, BATCH)
        sending = producer.submit(traffic.send, per_second, at_random=False)
        periods = [_period(system, queue, seconds, empty) for _ in range(PERIODS)]
        sending.result()

        if (kept := system.database.count("messages")) > 2 * seconds * per_second:
            raise InvalidRun(f"Pruning did not keep up: {kept} of {system.published} messages are left.")
        lab.wait_for_arrivals(system.published)
        system.collect(traffic)
        return periods


def _period(system: System, queue: Queue, seconds: int, empty_bytes: int) -> Period:
    start, cpu, arrived, sizes = time.monotonic(), system.cpu_time(), system.lab.receiver.arrived(), []
    for tick in range(1, round(seconds / PRUNE_EVERY) + 1):
        # The job that the worker's own timer queues. The `prune` command would mostly measure Python starting.
        queue.enqueue([Continue(Kind.PRUNE)])
        time.sleep(max(0, start + tick * PRUNE_EVERY - time.monotonic()))
        sizes.append(system.database.disk_bytes())
    cpu_ms = system.cpu_time().ms_each(cpu, system.lab.receiver.arrived() - arrived)
    period = Period((max(sizes) - empty_bytes) / 2**20, sum(cpu_ms.values()))
    say(f"    {period.disk_mb:.1f} MB, {period.cpu_ms:.2f} ms of CPU each")
    return period
