"""Wall time, CPU and memory of other processes over a stretch of work."""

import contextlib
import statistics
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import psutil

from tests.support.processes import Process


@dataclass(frozen=True)
class Cost:
    """What `count` deliveries, requests or rows cost."""

    count: int
    seconds: float
    cpu_seconds: float
    server_cpu_seconds: float = 0  # PostgreSQL and Redis
    peak_bytes: int = 0
    connections: int = 0  # opened to the receiver
    stored_bytes: int = 0  # by which the database grew

    @property
    def rate(self) -> float:
        return self.count / self.seconds

    @property
    def cpu_ms(self) -> float:
        return 1000 * self.cpu_seconds / self.count

    @property
    def server_cpu_ms(self) -> float:
        return 1000 * self.server_cpu_seconds / self.count

    @property
    def per_cpu_second(self) -> float:
        return self.count / self.cpu_seconds

    @property
    def stored_kb(self) -> float:
        return self.stored_bytes / 1024 / self.count

    @property
    def peak_mb(self) -> float:
        return self.peak_bytes / 2**20


class Meter:
    """Starts counting when it is made, so make it once the processes have started."""

    def __init__(self, processes: Iterable[Process], servers: Iterable[Process]) -> None:
        self._processes, self._servers = list(processes), list(servers)
        self._members = _families(self._processes)
        self._peak_bytes = 0
        self._cpu, self._server_cpu = cpu_seconds(self._processes), cpu_seconds(self._servers)
        self._start = time.monotonic()

    def sample_memory(self) -> None:
        self._peak_bytes = max(self._peak_bytes, sum(member.memory_info().rss for member in self._members))

    def read(self, count: int) -> Cost:
        seconds = time.monotonic() - self._start
        self.sample_memory()
        cpu, server_cpu = cpu_seconds(self._processes), cpu_seconds(self._servers)
        return Cost(count, seconds, cpu - self._cpu, server_cpu - self._server_cpu, self._peak_bytes)


def _families(processes: Iterable[Process]) -> list[psutil.Process]:
    return [member for process in processes for member in process.family()]


def cpu_seconds(processes: Iterable[Process]) -> float:
    total = 0.0
    for member in _families(processes):
        with contextlib.suppress(psutil.NoSuchProcess):
            times = member.cpu_times()
            # A child that has ended, such as a PostgreSQL backend, is counted with its parent.
            total += times.user + times.system + times.children_user + times.children_system
    return total


def p99(values: Sequence[float]) -> float:
    return statistics.quantiles(values, n=100, method="inclusive")[-1]
