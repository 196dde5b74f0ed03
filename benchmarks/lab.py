"""What a scenario runs in: the options, the receiver and the servers."""

import contextlib
import itertools
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Literal, TypeVar

from tests.support.processes import Process
from tests.support.servers import Postgres, Redis

from .errors import InvalidRun
from .meter import Meter
from .race.options import RaceOptions
from .traffic.receiver import Receiver

Backend = Literal["postgresql", "sqlite"]
T = TypeVar("T")

# Commits stay durable. The rest is what anyone sets on a database server of this size.
POSTGRES_SETTINGS = {"shared_buffers": "1GB", "max_wal_size": "4GB", "random_page_cost": 1.1, "max_connections": 200}
_STALL_SECONDS = 60


class Lab(contextlib.ExitStack):
    """Each server starts when it is first used, and stops at the end of the `with` block."""

    def __init__(
        self, directory: Path, backend: Backend, *, repeat: int, quick: bool, against: str, race: RaceOptions
    ) -> None:
        super().__init__()
        self.directory = directory
        self.backend = backend
        self.repeat = repeat
        self.quick = quick
        self.against = against  # the commit that this code is compared with
        self.race = race
        self._folders = itertools.count(1)

    def size(self, full: int, quick: int) -> int:
        return quick if self.quick else full

    @cached_property
    def receiver(self) -> Receiver:
        return self.enter_context(contextlib.closing(Receiver(self.directory)))

    @cached_property
    def postgres(self) -> Postgres:
        return self.enter_context(Postgres(durable=True, parent=None, **POSTGRES_SETTINGS))

    @cached_property
    def redis(self) -> Redis:
        return self.enter_context(Redis())

    @property
    def servers(self) -> list[Process]:
        return [server.process for server in (self.postgres, self.redis) if server.process]

    @contextlib.contextmanager
    def folder(self) -> Iterator[Path]:
        folder = self.directory / f"run-{next(self._folders)}"
        folder.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder)

    @contextlib.contextmanager
    def database_and_queue(self) -> Iterator[tuple[str, str]]:
        """The URLs of an empty PostgreSQL database and an empty Redis one."""
        database_url, queue_url = self.postgres.new_database(), self.redis.new_database()
        try:
            yield database_url, queue_url
        finally:
            self.postgres.drop_database(database_url)
            self.redis.wipe(queue_url)

    def interleave(self, sides: Mapping[str, Callable[[], T]]) -> dict[str, list[T]]:
        """Run every side once a round, backwards in every other round, so that drift favours none."""
        results: dict[str, list[T]] = {name: [] for name in sides}
        for round_ in range(self.repeat):
            for name in list(sides)[:: -1 if round_ % 2 else 1]:
                start = time.monotonic()
                self.receiver.forget()
                results[name].append(sides[name]())
                say(f"  round {round_ + 1}: {name} ({time.monotonic() - start:.0f} s)")
        return results

    def wait_for_arrivals(self, count: int, meter: Meter | None = None) -> None:
        """Gives up only when nothing more arrives, so a slow sender is measured rather than failed."""
        seen, seen_at = 0, time.monotonic()
        while (arrived := self.receiver.arrived()) < count:
            if arrived > seen:
                seen, seen_at = arrived, time.monotonic()
            elif time.monotonic() - seen_at > _STALL_SECONDS:
                raise InvalidRun(f"{arrived} of {count} requests arrived, then none for {_STALL_SECONDS} s.")
            if meter:
                meter.sample_memory()
            time.sleep(0.025)


def say(progress: str) -> None:
    print(progress, file=sys.stderr, flush=True)
