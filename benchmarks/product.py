"""The product, installed on the lab's backend with its default settings, loopback allowed and no rate limit."""

import contextlib
import itertools
import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import httpx
import uvloop
from sqlalchemy import func, select, text, update

from tests.support.installation import Installation
from tests.support.processes import Process
from tests.support.waiting import wait_for
from webhooks_admin.access import api_keys, operators, sessions
from webhooks_admin.db.database import open_database
from webhooks_admin.db.jobs import Job
from webhooks_admin.db.models import Attempt, Delivery, Endpoint, FinishedDelivery, QueuedDelivery
from webhooks_admin.db.sql import Keys
from webhooks_admin.db.store import Store, Transaction
from webhooks_admin.db.upkeep.migrating import migrate
from webhooks_admin.endpoints import creating
from webhooks_admin.installation.workers import live_workers
from webhooks_admin.publishing import publisher
from webhooks_admin.settings import load_settings
from webhooks_admin.tasks import Queue
from webhooks_admin.web.security import SESSION_COOKIE

from .errors import InvalidRun
from .lab import Lab
from .meter import Cost, Meter
from .traffic import client
from .traffic.workload import ENDPOINTS, EVENT_TYPE, WARM_UP, dealt, payload, tenant

BATCH = 100
BATCH_PATH = "/api/v1/messages/batch"
_TENANTS = Keys("tenants")


@contextlib.contextmanager
def open_installation(lab: Lab, **settings: object) -> Iterator[Installation]:
    """On an empty database, which is not migrated yet."""
    with contextlib.ExitStack() as stack:
        if lab.backend == "postgresql":
            settings["database_url"], settings["queue_url"] = stack.enter_context(lab.database_and_queue())
        folder = stack.enter_context(lab.folder())
        installation = stack.enter_context(Installation(folder, ca_bundle=lab.receiver.ca_bundle, **settings))
        try:
            yield installation
        except Exception as error:
            error.add_note(installation.log_tails(lines=15))
            raise


@contextlib.contextmanager
def open_site(lab: Lab, urls: Sequence[str] = (), **settings: object) -> Iterator["Site"]:
    """With a tenant and an endpoint for each URL. No process runs yet."""
    with open_installation(lab, **settings) as installation, contextlib.closing(Site(lab, installation)) as site:
        site.add_endpoints((tenant(index), url) for index, url in enumerate(urls))
        yield site


class Site:
    """Work is set up through the product's own services in this process, and measured in the real processes."""

    def __init__(self, lab: Lab, installation: Installation) -> None:
        self.lab = lab
        self.installation = installation
        self.endpoint_ids: list[str] = []
        self.workers: list[Process] = []
        settings = load_settings(environ=installation.environment())
        with contextlib.closing(open_database(settings.database)) as database:
            migrate(database, settings)
        self.store = Store(settings)
        self._queue = Queue(self.store)
        self._held_jobs: list[Job] = []
        self._held_tenants: set[str] = set()
        self.store.enqueue = self._held_jobs.extend
        self._clients = contextlib.ExitStack()

    def close(self) -> None:
        self._clients.close()
        self._queue.close()
        self.store.close()

    def add_endpoints(self, tenants_and_urls: Iterable[tuple[str, str]]) -> None:
        with self.store.write() as tx:
            self.endpoint_ids += [creating.create_endpoint(tx, name, url=url).id for name, url in tenants_and_urls]

    def publish(self, numbers: Iterable[int], tenants: int = ENDPOINTS) -> None:
        self.publish_held(publisher.NewMessage(tenant(n % tenants), EVENT_TYPE, payload(n)) for n in numbers)

    def publish_held(self, messages: Iterable[publisher.NewMessage], batch_size: int = BATCH) -> None:
        """Store messages in batches, and hold them back until `release`, so that workers can start before the work.

        Their jobs are kept here. Workers also poll the database, so while any runs, the tenants' endpoints are paused.
        """
        remaining = iter(messages)
        while batch := list(itertools.islice(remaining, batch_size)):
            tenants = {message.tenant for message in batch}
            self._held_tenants |= tenants
            with self.store.write() as tx:
                # A paused endpoint would get no job. Nobody else sees that it is resumed for a moment.
                _set_paused(tx, tenants, paused=False)
                publisher.publish_batch(tx, batch)
                if self.workers:
                    _set_paused(tx, tenants, paused=True)

    def release(self) -> None:
        with self.store.write() as tx:
            _set_paused(tx, self._held_tenants, paused=False)
        self._queue.enqueue(self._held_jobs)
        self._held_tenants.clear()
        self._held_jobs.clear()

    def start_workers(self, count: int = 1) -> None:
        with self.store.write() as tx:
            _set_paused(tx, self._held_tenants, paused=True)
        self.workers = [self.installation.start_worker(wait=False) for _ in range(count)]
        for worker in self.workers:
            worker.wait_until(lambda: self._live_workers() >= count, "the workers' heartbeats")

    def stop_workers(self) -> None:
        for worker in self.workers:
            worker.stop()
        self.workers = []

    def meter(self, processes: Iterable[Process] | None = None) -> Meter:
        return Meter(processes or self.workers, self.lab.servers if self.lab.backend == "postgresql" else [])

    def drain(self, expected: set[tuple[int, int]]) -> Cost:
        """From the release of what `publish` stored until its last result is committed."""
        succeeded_before = self.succeeded()
        self._write_out()
        connections, meter = self.lab.receiver.connections(), self.meter()
        if self.lab.receiver.arrived():
            raise InvalidRun("The workers began before the measurement did.")
        self.release()
        self.lab.wait_for_arrivals(len(expected), meter)
        self.wait_until_recorded()
        cost = meter.read(len(expected))
        self.lab.receiver.collect(expected)
        self.expect_succeeded(succeeded_before + len(expected))
        return replace(cost, connections=self.lab.receiver.connections() - connections)

    def settle(self) -> None:
        """Do what autovacuum does to rows that have stood for a while, and would otherwise do mid-measurement."""
        if self.lab.backend == "postgresql":
            self.lab.postgres.query("VACUUM ANALYZE", self.store.database.url.database or "")
        self._write_out()

    def _write_out(self) -> None:
        """Put the set-up on the disk now, and not during the measurement."""
        if self.lab.backend == "postgresql":
            self.lab.postgres.query("CHECKPOINT")

    def start_serving(self, workers: int = 1) -> None:
        """`serve` and the workers, which have handled a few messages."""
        self.installation.start_web()
        self.start_workers(workers)
        tenants = min(len(self.endpoint_ids), ENDPOINTS)
        uvloop.run(client.flood(self.installation.url, [self.publish_request(n, tenants) for n in WARM_UP], 4))
        self.lab.wait_for_arrivals(len(WARM_UP))
        self.wait_until_recorded()
        self.lab.receiver.collect(dealt(WARM_UP, tenants))

    @cached_property
    def authorization(self) -> dict[str, str]:
        with self.store.write() as tx:
            return {"authorization": f"Bearer {api_keys.create_key(tx, 'benchmarks')[1]}"}

    @cached_property
    def http(self) -> httpx.Client:
        """Kept alive, and raises on any answer but 2xx and 3xx."""

        def check(response: httpx.Response) -> None:
            if response.is_error:
                response.raise_for_status()

        options: dict[str, Any] = {"event_hooks": {"response": [check]}, "trust_env": False, "timeout": 60}
        return self._clients.enter_context(httpx.Client(base_url=self.installation.url, **options))

    def log_in(self) -> None:
        """Give `http` an operator's session."""
        password_hash = operators.hash_password("a password that is never typed")
        with self.store.write() as tx:
            token = sessions.start(tx, operators.create_operator(tx, "operator", password_hash))
        self.http.cookies.set(SESSION_COOKIE, token)

    def publish_request(self, number: int, tenants: int = ENDPOINTS) -> bytes:
        url = self.installation.url + messages_path(number % tenants)
        return client.request("POST", url, message_body(number), self.authorization)

    def count(self, model: type[Delivery | QueuedDelivery | FinishedDelivery | Attempt], *conditions: Any) -> int:
        with self.store.read() as tx:
            return int(tx.execute(select(func.count()).select_from(model).where(*conditions)).scalar_one())

    def stored_bytes(self) -> int:
        size = {
            "postgresql": "SELECT pg_database_size(current_database())",
            "sqlite": "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
        }
        with self.store.read() as tx:
            return int(tx.execute(text(size[self.lab.backend])).scalar_one())

    def succeeded(self) -> int:
        return self.count(FinishedDelivery, FinishedDelivery.status == "succeeded")

    def expect_succeeded(self, total: int) -> None:
        found = self.succeeded(), self.count(Attempt, Attempt.error_code.is_(None))
        if found != (total, total):
            raise InvalidRun(f"{found[0]} successes and {found[1]} of their attempts are recorded, not {total}.")

    def wait_until_recorded(self) -> None:
        """For after the last arrival, when whatever is not yet recorded still holds its claim."""
        claimed = QueuedDelivery.claim_expires_at.is_not(None)
        wait_for(lambda: not self.count(QueuedDelivery, claimed), "results", every=0.01)

    def _live_workers(self) -> int:
        with self.store.read() as tx:
            return len(live_workers(tx))


def _set_paused(tx: Transaction, tenants: Collection[str], *, paused: bool) -> None:
    to_change = Endpoint.paused_at.is_(None) if paused else Endpoint.paused_at.is_not(None)
    endpoints = update(Endpoint).where(_TENANTS.contains(Endpoint.tenant), to_change)
    tx.execute(endpoints.values(paused_at=tx.now if paused else None), _TENANTS.of(tenants))


def messages_path(tenant_index: int) -> str:
    return f"/api/v1/tenants/{tenant(tenant_index)}/messages"


def message_body(number: int, **fields: str) -> bytes:
    head = json.dumps({**fields, "event_type": EVENT_TYPE})
    return f'{head[:-1]}, "payload": '.encode() + payload(number) + b"}"


def batch_body(numbers: Iterable[int], tenants: int = ENDPOINTS) -> bytes:
    return b'{"messages":[%b]}' % b",".join(message_body(n, tenant=tenant(n % tenants)) for n in numbers)


def drain_backlog(lab: Lab, count: int, urls: Sequence[str], workers: int = 1) -> Cost:
    """A new installation drains `count` separate messages, dealt out to an endpoint for each URL."""
    with open_site(lab, urls) as site:
        empty = site.stored_bytes()
        site.publish(range(count), len(urls))
        site.start_workers(workers)
        cost = site.drain(dealt(range(count), len(urls)))
        return replace(cost, stored_bytes=site.stored_bytes() - empty)
