"""An installation under load, on servers of its own, ready to be harmed."""

import contextlib
import random
import signal
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from tests.end_to_end.faults.tools.audit import Findings, audit, is_settled
from tests.end_to_end.faults.tools.incidents import Incidents
from tests.end_to_end.faults.tools.pullers import Pullers
from tests.end_to_end.faults.tools.traffic import PATIENCE, Endpoints, PatientApi, Producers
from tests.end_to_end.faults.tools.usage import audit_usage
from tests.support.installation import Installation
from tests.support.network.relay import Relay
from tests.support.processes import Process
from tests.support.servers import Postgres, Redis, database_name
from tests.support.waiting import wait_for

TOTAL_TIMEOUT = 3
CLAIM_LIFETIME = TOTAL_TIMEOUT + 20
# Short waits, and attempts enough for a delivery that is caught by fault after fault.
SETTINGS = {"total_timeout": TOTAL_TIMEOUT, "retry_schedule": 1, "requeue_after": 2, "max_attempts": 50}
ENDPOINTS_PER_MESSAGE = 5


@dataclass
class Rig:
    installation: Installation
    api: PatientApi
    postgres: Postgres | None
    redis: Redis | None
    endpoints: Endpoints
    producers: Producers
    worker: Process  # The one with no planted fault.
    dice: random.Random
    servers: contextlib.ExitStack  # Closes those that a fault starts.
    relays: dict[str, Relay]  # By the setting whose URL leads through each.
    inflicted: Counter = field(default_factory=Counter)
    frozen: dict[Process, float] = field(default_factory=dict)  # With the time by which its claims have expired.
    next_event_type: str = ""
    incidents: Incidents | None = None
    pullers: Pullers | None = None

    def inflict(self, name: str, fault: Callable[["Rig"], None]) -> None:
        self.next_event_type = self.endpoints.for_new_event_type()
        if self.incidents:
            self.incidents.go_on()
        fault(self)
        self.move_on()
        self.inflicted[name] += 1
        paths = self.endpoints.subscribed[self.next_event_type]
        self.worker.wait_until(lambda: self.endpoints.reached.intersection(paths), f"sending after: {name}", PATIENCE)
        self.thaw()

    def start_afresh(self) -> None:
        """After a fault that did not go as expected, and so may have left anything stopped."""
        for process in self.installation.processes:
            process.kill()
        self.frozen.clear()
        for server in (self.postgres, self.redis):
            if server and not server.answers():
                server.restart()
        self.installation.start_web()
        self.worker = self.installation.start_worker()
        if self.pullers:
            self.pullers.start_missing()

    def move_on(self) -> None:
        """Publish to other endpoints from now on. A new message's job would make up for one that a fault lost."""
        self.producers.event_type = self.next_event_type

    def wait_for_answers(self, status: int, count: int = 1) -> None:
        enough = self.producers.answers[status] + count
        wait_for(lambda: self.producers.answers[status] >= enough, f"producers to get {count} more {status}", PATIENCE)

    def thaw(self) -> None:
        """Continue the workers whose claims have expired, once a sweep has taken those over."""
        if due := [worker for worker, expired_at in self.frozen.items() if expired_at < time.monotonic()]:
            self.sweep()
        for worker in due:
            del self.frozen[worker]
            worker.send_signal(signal.SIGCONT)
            worker.wait_for_log("came after their claims had been taken over")
            assert worker.stop() == 0

    def settle(self, *, hurry: bool) -> Findings:
        """Without `hurry`, only the worker's own sweep, once a minute, finds what the faults left behind."""

        def settled() -> bool:
            assert self.worker.alive
            if self.pullers:
                self.pullers.check_alive()
            self.thaw()
            if hurry:
                self.sweep()
            quiet = not self.incidents or self.incidents.wind_up()
            return quiet and not self.frozen and is_settled(self.api)

        with contextlib.suppress(TimeoutError):  # The audit says what is wrong.
            wait_for(settled, timeout=PATIENCE if hurry else 2 * PATIENCE, every=2)
        findings = audit(self.api, self.producers, self.endpoints)
        audit_usage(self.api, self.query)
        return findings

    def sweep(self) -> None:
        wait_for(lambda: not self.installation.cli("retry", check=False).returncode, "a sweep to succeed", PATIENCE)

    def query(self, sql: str) -> list[tuple]:
        if self.postgres:
            return self.postgres.query(sql, database_name(self.installation.settings["database_url"]))
        with self.sqlite_file("webhooks.db") as database:
            return database.execute(sql).fetchall()

    def sqlite_file(self, name: str, patience: float = 60) -> contextlib.closing[sqlite3.Connection]:
        path = self.installation.settings["data_dir"] / name
        assert path.exists()
        return contextlib.closing(sqlite3.connect(path, timeout=patience, isolation_level=None))

    @contextlib.contextmanager
    def locked(self, name: str, patience: float = 60) -> Iterator[None]:
        with self.sqlite_file(name, patience) as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield
