"""A whole installation of any release, driven only by its commands and its HTTP API."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import uvloop

from tests.support.api import Api
from tests.support.installation import Installation
from tests.support.processes import Process
from tests.support.waiting import wait_for

from .inspection import Inspector, PostgresInspector, SqliteInspector
from .lab import Lab
from .meter import cpu_seconds
from .product import BATCH, BATCH_PATH, batch_body, message_body, messages_path, open_installation
from .releases import THIS_CODE, Release, earlier_release
from .report import Comparison, Target
from .traffic import client
from .traffic.receiver import Arrival
from .traffic.workload import dealt, tenant

T = TypeVar("T")


@dataclass(frozen=True)
class CpuTime:
    """Seconds of CPU so far, by kind of process."""

    seconds: dict[str, float]

    def ms_each(self, since: "CpuTime", count: int) -> dict[str, float]:
        return {kind: 1000 * (spent - since.seconds[kind]) / count for kind, spent in self.seconds.items()}


@contextlib.contextmanager
def open_system(lab: Lab, release: Release, urls: Sequence[str], **settings: object) -> Iterator["System"]:
    """With a tenant and an endpoint for each URL. The web process runs, and no worker does yet."""
    with open_installation(lab, **settings) as installation:
        installation.cli("migrate", env=release.environment)
        key = installation.cli("api-key", "create", "benchmarks", env=release.environment).stdout.strip()
        web = installation.start_web(env=release.environment)
        if lab.backend == "postgresql":
            database: Inspector = PostgresInspector(str(installation.settings["database_url"]))
        else:
            database = SqliteInspector(installation.directory / "data" / "webhooks.db")
        with contextlib.closing(database), Api(installation.url, key) as api:
            endpoint_ids = [api.create_endpoint(url, tenant(index))["id"] for index, url in enumerate(urls)]
            yield System(lab, release, installation, web, api, database, endpoint_ids)


@dataclass
class System:
    lab: Lab
    release: Release
    installation: Installation
    web: Process
    api: Api
    database: Inspector
    endpoint_ids: list[str]
    worker: Process | None = None
    published: int = 0

    def start_worker(self, database_url: str | None = None) -> None:
        own = {"WEBHOOKS_DATABASE_URL": database_url} if database_url else {}
        self.worker = self.installation.start_worker(env={**self.release.environment, **own})
        self.worker.wait_until(lambda: self.database.count("workers"), "the worker's heartbeat")

    def cpu_time(self) -> CpuTime:
        """Of every process of the system. What the benchmark's own queries cost the database is left out."""
        assert self.worker
        seconds = {"web": cpu_seconds([self.web]), "worker": cpu_seconds([self.worker])}
        if self.lab.backend == "postgresql":
            postgres, redis = self.lab.servers
            seconds["PostgreSQL"] = cpu_seconds([postgres]) - self.database.cpu_seconds()
            seconds["Redis"] = cpu_seconds([redis])
        return CpuTime(seconds)

    def prepare(self, count: int, batch: int = 1) -> "Traffic":
        """The requests that publish the next `count` messages, so many in each, to the endpoints in turn."""
        numbers, tenants = range(self.published, self.published + count), len(self.endpoint_ids)
        self.published += count
        if batch == 1:
            calls = [(messages_path(number % tenants), message_body(number)) for number in numbers]
        else:
            calls = [(BATCH_PATH, batch_body(numbers[at : at + batch], tenants)) for at in range(0, count, batch)]
        headers = {"authorization": self.api.headers["authorization"]}
        requests = [client.request("POST", self.installation.url + path, body, headers) for path, body in calls]
        return Traffic(self.installation.url, numbers, batch, requests)

    def deliver(self, traffic: "Traffic", per_second: float | None = None) -> "Delivered":
        """Publishes it, and waits until each message has arrived once and its attempt is recorded."""
        before = self.cpu_time()
        sent_at = traffic.send(per_second)
        self.wait_until_recorded(traffic)
        cpu_ms = self.cpu_time().ms_each(before, len(traffic.numbers))
        return Delivered(cpu_ms, sent_at, self.collect(traffic))

    def deliver_batches(self, count: int) -> "Delivered":
        return self.deliver(self.prepare(count, BATCH))

    def wait_until_recorded(self, traffic: "Traffic") -> None:
        self.lab.wait_for_arrivals(len(traffic.numbers))
        wait_for(lambda: self.database.count("attempts") >= self.published, "every attempt's record", every=0.02)

    def collect(self, traffic: "Traffic") -> list[Arrival]:
        return self.lab.receiver.collect(dealt(traffic.numbers, len(self.endpoint_ids)))


@dataclass(frozen=True)
class Traffic:
    url: str
    numbers: range
    batch: int
    requests: list[bytes]

    def send(self, per_second: float | None = None, *, at_random: bool = True) -> list[float]:
        """So many messages a second, or else each request as soon as the last one is answered.

        Returns when each request was sent, or in the second case when the first one was.
        """
        if per_second:
            return uvloop.run(client.pace(self.url, self.requests, per_second / self.batch, at_random=at_random))
        began = time.monotonic()
        uvloop.run(client.flood(self.url, self.requests, connections=1))
        return [began]


@dataclass(frozen=True)
class Delivered:
    cpu_ms_by_kind: dict[str, float]  # for each delivery
    sent_at: list[float]
    arrivals: list[Arrival]

    @property
    def cpu_ms(self) -> float:
        return sum(self.cpu_ms_by_kind.values())


def both_releases(lab: Lab, measure: Callable[[Lab, Release], T]) -> tuple[list[T], list[T]]:
    """The rounds of this code, and those of the commit that it is compared with."""
    releases = THIS_CODE, earlier_release(lab.against, lab.directory)
    ours, theirs = lab.interleave({release.name: partial(measure, lab, release) for release in releases}).values()
    return ours, theirs


def compare_cpu(
    work: str, ours: Sequence[dict[str, float]], against: str, theirs: Sequence[dict[str, float]], target: Target
) -> list[Comparison]:
    """A row for the whole system's CPU, which is judged, and one for each kind of process."""
    totals = [[sum(by_kind.values()) for by_kind in rounds] for rounds in (ours, theirs)]
    rows = [Comparison(work, "ms of CPU each", totals[0], against, totals[1], target)]
    for kind in ours[0]:
        own, other = ([by_kind[kind] for by_kind in rounds] for rounds in (ours, theirs))
        if all(other):  # A process that is almost idle may not use one tick of the CPU clock.
            rows.append(Comparison(f"Of that, {kind}", "ms", own, against, other))
    return rows
