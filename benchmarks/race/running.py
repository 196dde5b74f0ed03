"""A running product, and what it uses of the machine."""

import contextlib
import time
from collections.abc import Iterator

import psutil
import uvloop

from tests.support.servers import database_name
from tests.support.waiting import wait_for

from ..inspection import PostgresInspector
from ..lab import Lab
from ..meter import cpu_seconds
from ..system import CpuTime
from ..traffic import client
from .load import Audience, Traffic
from .options import Concurrency
from .product import Product


@contextlib.contextmanager
def start(lab: Lab, kind: type[Product], concurrency: Concurrency) -> Iterator["Running"]:
    """Start the product on new servers and with a new receiver, so that nothing of another product's run is left."""
    with (
        Lab(lab.directory, "postgresql", repeat=1, quick=lab.quick, against=lab.against, race=lab.race) as own_lab,
        kind(own_lab, concurrency) as product,
        contextlib.closing(PostgresInspector(product.database_url)) as database,
    ):
        yield Running(product, database)


class Running:
    def __init__(self, product: Product, database: PostgresInspector) -> None:
        self.product = product
        self.lab = product.lab
        self._database = database
        self._audiences: set[Audience] = set()
        self._published = self._delivered = 0

    def traffic(self, audience: Audience, batch: int = 1) -> Traffic:
        """Return the next stretch of messages. The audience's tenants and endpoints are created at its first use."""
        if audience not in self._audiences:
            self._audiences.add(audience)
            tenants = filter(None, (self.product.tenant_request(audience.tenant(n)) for n in range(audience.tenants)))
            endpoints = (self.product.endpoint_request(*endpoint) for endpoint in audience.endpoints(self.lab.receiver))
            for requests in (tenants, endpoints):
                uvloop.run(client.flood(self.product.url, requests, connections=4))
        return Traffic(self.product, audience, self._published, batch)

    def finish(self, traffic: Traffic) -> float:
        """Wait until every delivery has arrived and is recorded as a success, and return the time then."""
        uvloop.run(traffic.drain())
        self._published += traffic.messages
        self._delivered += traffic.arrived
        successes = f"({self.product.SUCCESSES}) AS successes"
        asked_at = 0.0

        def recorded() -> bool:
            nonlocal asked_at
            asked_at = time.monotonic()  # and not after the count, which takes longer in a larger table
            return self._database.count(successes) >= self._delivered

        wait_for(recorded, "the record of every attempt", timeout=300, every=0.2)
        return asked_at

    def cpu_time(self) -> CpuTime:
        """Return the CPU time of every process so far, without what the benchmark's own queries cost PostgreSQL."""
        seconds = {kind: cpu_seconds(processes) for kind, processes in self.product.processes.items()}
        seconds["PostgreSQL"] -= self._database.cpu_seconds()
        return CpuTime(seconds)

    def analyze(self) -> None:
        """Give PostgreSQL's planner the statistics that it has in any installation that is more than a minute old."""
        self.lab.postgres.query("ANALYZE", database_name(self.product.database_url))

    def disk_bytes(self) -> int:
        """Return the database's size without this product's queue table, since the peers' queues are not counted."""
        return self._database.lasting_bytes()

    def memory_mb(self) -> dict[str, float]:
        """Return the memory by the kind of process. A page that processes share is counted once (PSS)."""
        memory = dict.fromkeys(self.product.processes, 0.0)
        for kind, processes in self.product.processes.items():
            for member in (member for process in processes for member in process.family()):
                with contextlib.suppress(psutil.NoSuchProcess):
                    memory[kind] += member.memory_full_info().pss / 2**20
        return memory
