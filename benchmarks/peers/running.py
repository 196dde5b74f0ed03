"""Installs the peers and gives them the work that the product gets."""

import contextlib
import functools
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from tests.support.processes import Process
from tests.support.servers import database_name
from tests.support.waiting import wait_for

from ..errors import InvalidRun
from ..lab import Lab, say
from ..meter import Cost, Meter
from ..traffic.receiver import Behaviour
from ..traffic.workload import ENDPOINTS, WARM_UP, dealt, payload

_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Peer:
    name: str
    project: str
    workers: Callable[[int], list[list[str]]]  # Python's arguments for each process, given the concurrency
    concurrency: dict[Behaviour, int]  # processes, for two cores
    count_recorded: str


def _celery(concurrency: int) -> list[list[str]]:
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    return [["-m", "celery", "-A", "on_celery", "worker", "-c", str(concurrency), *quiet]]


CELERY = Peer(
    "django-webhook",
    "on_celery",
    _celery,
    {"instant": 3, "slow": 48},
    "SELECT count(*) FROM django_webhook_webhookevent WHERE status = 'SUCCESS'",
)
OUTBOX = Peer(
    "django-outbound-webhooks",
    "on_outbox",
    lambda concurrency: [["-m", "on_outbox", "relay"]] * concurrency,
    {"instant": 3, "slow": 24},
    "SELECT count(*) FROM django_outbound_webhooks_deliveryattempt WHERE response_status = 200",
)
PEERS = [CELERY, OUTBOX]


@functools.cache
def _python(environment: Path) -> Path:
    say("  installing the peers")
    python = environment / "bin" / "python"
    for command in (
        [sys.executable, "-m", "venv", environment],
        [python, "-m", "pip", "install", "-r", _HERE / "requirements.txt"],
    ):
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        if done.returncode:
            raise InvalidRun(f"The peers could not be installed:\n{done.stderr[-2000:]}")
    return python


class RunningPeer(contextlib.ExitStack):
    def __init__(self, lab: Lab, peer: Peer) -> None:
        super().__init__()
        self._lab, self._peer = lab, peer
        self._workers: list[Process] = []
        self._published = 0

    def start(self, behaviour: Behaviour = "instant", origin: str = "http://127.0.0.1") -> None:
        """Returns once the workers have started and have sent a few messages, which are not measured."""
        python, folder = _python(self._lab.peers), self.enter_context(self._lab.folder())
        self._database_url, queue_url = self.enter_context(self._lab.database_and_queue())
        # Nothing inherited: requests reads the whole environment for proxies on every call.
        env = {"DATABASE_URL": self._database_url, "QUEUE_URL": queue_url, "PYTHONPATH": str(_HERE / "projects")}
        # Each loads the trusted roots for every delivery. With one root, that costs it little.
        env |= {"SSL_CERT_FILE": str(self._lab.receiver.ca_bundle), "PYTHONWARNINGS": "ignore"}
        producer = [str(python), "-m", self._peer.project, *self._lab.receiver.urls(behaviour, origin)]
        self._producer = self.enter_context(
            subprocess.Popen(producer, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env, cwd=folder)
        )
        self._publish(WARM_UP)
        for index, arguments in enumerate(self._peer.workers(self._peer.concurrency[behaviour])):
            self._workers.append(Process([python, *arguments], folder / f"{index}.log", env=env, cwd=folder))
            self.callback(self._workers[-1].kill)
        for worker in self._workers:
            worker.wait_for_log("ready.")
        self._finish(WARM_UP, self._meter())

    def drain(self, count: int) -> Cost:
        with self._held():
            self._publish(range(count))
            meter = self._meter()
        return self._finish(range(count), meter)

    def steady(self, count: int, per_second: float) -> Cost:
        meter = self._meter()
        self._publish(range(count), pause=1 / per_second)
        return self._finish(range(count), meter)

    def publish_to_record(self, count: int) -> Cost:
        meter = self._meter()
        self._publish(range(count))
        self._lab.wait_for_arrivals(count)
        self._wait_until_recorded()
        return self._finish(range(count), meter)

    def _meter(self) -> Meter:
        return Meter(self._workers, self._lab.servers)

    @contextlib.contextmanager
    def _held(self) -> Iterator[None]:
        for worker in self._workers:
            worker.signal_family(signal.SIGSTOP)
        yield
        for worker in self._workers:
            worker.signal_family(signal.SIGCONT)

    def _publish(self, numbers: range, pause: float = 0) -> None:
        assert self._producer.stdin
        assert self._producer.stdout
        lines = [f"{pause} {number % ENDPOINTS} {payload(number).decode()}" for number in numbers]
        print(*lines, "", sep="\n", file=self._producer.stdin, flush=True)
        if self._producer.stdout.readline() != "done\n":
            raise InvalidRun(f"{self._peer.name} could not publish.")
        self._published += len(numbers)

    def _finish(self, numbers: range, meter: Meter) -> Cost:
        self._lab.wait_for_arrivals(len(numbers))
        # Read at the last arrival: unless the caller has waited, the peer is not charged for what is still open.
        cost = replace(meter.read(len(numbers)), peak_bytes=0)  # its forks share pages, so their sum would mislead
        self._wait_until_recorded()
        self._lab.receiver.collect(dealt(numbers))
        return cost

    def _wait_until_recorded(self) -> None:
        wait_for(lambda: self._recorded() == self._published, f"{self._peer.name} to record every delivery")

    def _recorded(self) -> int:
        return int(self._lab.postgres.query(self._peer.count_recorded, database_name(self._database_url))[0][0])
