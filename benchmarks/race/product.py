"""What the race needs to know about a product. All measuring is done elsewhere, in the same way for every product."""

import contextlib
import os
import secrets
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import httpx
import psutil

from tests.support.processes import Process

from ..errors import InvalidRun
from ..lab import Lab
from ..traffic import client
from .options import Concurrency

# Every product is given the same timeout and the same waits before retries.
TIMEOUT_SECONDS = 10
RETRY_SECONDS = (5, 300, 1800)

Message = tuple[str, bytes]  # a tenant and a payload


class Product(contextlib.ExitStack, ABC):
    """Entering the `with` block starts the product on the lab's servers, and leaving the block stops the product."""

    NAME: ClassVar[str]
    # The best concurrency for each of `REPLIES`, and the settings from which `--tune` chooses.
    CONCURRENCY: ClassVar[Mapping[str, Concurrency]]
    CANDIDATES: ClassVar[Sequence[Concurrency]]
    # The messages in one request when the product is published to in its best way.
    BATCH: ClassVar[int] = 1
    # A query with a row for each successful attempt that the product has recorded.
    SUCCESSES: ClassVar[str]

    url: str
    key: str
    database_url: str

    def __init__(self, lab: Lab, concurrency: Concurrency) -> None:
        super().__init__()
        self.lab = lab
        self.concurrency = concurrency
        self.processes: dict[str, list[Process]] = {}  # all that the product needs, by the kind of process

    def __enter__(self) -> "Product":
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            self.start()
            postgres, redis = self.lab.servers
            self.processes |= {"PostgreSQL": [postgres], "Redis": [redis]}
            self._require_loopback()
            on_failure.pop_all()
        return self

    @abstractmethod
    def start(self) -> None:
        """Start the product's own processes, and set `url`, `key`, `database_url` and `processes`."""

    @abstractmethod
    def tenant_request(self, tenant: str) -> bytes | None:
        """Return the request that creates a tenant, or None if the product needs no such request."""

    @abstractmethod
    def endpoint_request(self, tenant: str, url: str) -> bytes: ...

    @abstractmethod
    def publish_request(self, messages: Sequence[Message]) -> bytes:
        """Return one request that publishes the messages, of which there are at most `BATCH`."""

    def request(self, method: str, path: str, body: bytes) -> bytes:
        return client.request(method, self.url + path, body, {"authorization": f"Bearer {self.key}"})

    def _require_loopback(self) -> None:
        members = (member for group in self.processes.values() for process in group for member in process.family())
        for member in members:
            with contextlib.suppress(psutil.NoSuchProcess):
                for socket in member.net_connections("tcp"):
                    if socket.status == psutil.CONN_LISTEN and socket.laddr.ip not in ("127.0.0.1", "::1"):
                        raise InvalidRun(f"{member.name()} listens on {socket.laddr.ip}, and not only on loopback.")


class Peer(Product):
    """Another maker's product, which runs from the program that the command line names."""

    def __init__(self, lab: Lab, concurrency: Concurrency) -> None:
        super().__init__(lab, concurrency)
        self.program = lab.race.programs[self.NAME]
        self._environment: dict[str, str] = {}

    def configure(self, settings: Mapping[str, object]) -> None:
        """Give the programs these variables. They inherit none but PATH, so no proxy or telemetry setting gets in."""
        self._folder = self.enter_context(self.lab.folder())
        shared = {"PATH": os.environ["PATH"], "SSL_CERT_FILE": self.lab.receiver.ca_bundle}
        self._environment = {name: str(value) for name, value in {**shared, **settings}.items()}

    def run(self, *command: str | Path) -> str:
        """Run a command to its end, and return its output."""
        done = subprocess.run(command, cwd=self._folder, env=self._environment, capture_output=True, text=True)
        if done.returncode:
            raise InvalidRun(f"{command[0]} ended with {done.returncode}:\n{done.stdout}{done.stderr}")
        return done.stdout

    def serve(self, command: Sequence[str | Path], health_path: str) -> None:
        server = Process(command, self._folder / "server.log", cwd=self._folder, env=self._environment)
        self.callback(server.kill)
        server.wait_until(lambda: self._answers(health_path), f"{self.NAME} answers")
        self.processes["server"] = [server]

    def _answers(self, path: str) -> bool:
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(self.url + path, trust_env=False, verify=False).is_success
        return False


def new_secret() -> str:
    return secrets.token_hex(16)
