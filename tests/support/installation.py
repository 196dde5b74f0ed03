"""A real installation, driven from outside as an operator and a producer drive it."""

import contextlib
import os
import subprocess
import sysconfig
import threading
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import httpx

from tests.support.api import Api
from tests.support.processes import Process, free_port
from webhooks_admin.access import api_keys, operators
from webhooks_admin.cli.database import bring_up_to_date
from webhooks_admin.db.store import Store
from webhooks_admin.settings import Settings, load_settings

PROGRAMS = Path(sysconfig.get_path("scripts"))
CHECKOUT = Path(__file__).parents[2]

LOOPBACK_SETTINGS = {
    "allow_http": "true",
    "allowed_networks": "127.0.0.0/8, ::1/128",
    "rate_limit_per_minute": 0,
    "secret_key": "a key that protects nothing but test data",
}

Environment = Mapping[str, str] | None

_MIGRATING = threading.Lock()  # a process has only one of Alembic's `op`


class Installation:
    """Nothing runs until it is asked for; `close`, or the end of a `with` block, kills whatever still does.

    `settings` reach each process as WEBHOOKS_* variables when it starts. None leaves a setting at its default.
    """

    def __init__(self, directory: Path, **settings: object) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.settings: dict[str, object] = {"data_dir": directory / "data", **LOOPBACK_SETTINGS, **settings}
        self.listen = f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.listen}"
        self.processes: list[Process] = []
        self.web: Process | None = None
        self._clients = contextlib.ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def migrate(self) -> Self:
        with _MIGRATING:
            bring_up_to_date(self._loaded_settings())
        return self

    def start(self, workers: int = 1) -> Self:
        """Migrate, and start the web process and so many workers."""
        self.migrate()
        starting = [self.start_worker(wait=False) for _ in range(workers)]
        self.start_web()
        for worker in starting:
            self.wait_for_worker(worker)
        return self

    def close(self) -> None:
        self._clients.close()
        for process in self.processes:
            process.kill()

    def environment(self, extra: Environment = None) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("WEBHOOKS_")}
        own = {f"WEBHOOKS_{name.upper()}": str(value) for name, value in self.settings.items() if value is not None}
        return {**inherited, "PYTHONUNBUFFERED": "1", **own, **(extra or {})}

    def cli(
        self, *arguments: object, check: bool = True, stdin: str = "", env: Environment = None
    ) -> subprocess.CompletedProcess[str]:
        """Run `webhooks-admin` to its end."""
        done = subprocess.run(
            [PROGRAMS / "webhooks-admin", *map(str, arguments)],
            input=stdin,
            capture_output=True,
            text=True,
            cwd=self.directory,
            env=self.environment(env),
            timeout=300,
        )
        assert done.returncode == 0 or not check, f"{arguments} ended with {done.returncode}:\n{done.stderr}"
        return done

    def spawn(self, program: str | Path, *arguments: object, env: Environment = None) -> Process:
        """Start a program of this Python environment, or one given by its full path, in the background."""
        log_path = self.directory / f"{len(self.processes):03}-{Path(program).name}.log"
        command = [PROGRAMS / program, *map(str, arguments)]
        self.processes.append(Process(command, log_path, cwd=self.directory, env=self.environment(env)))
        return self.processes[-1]

    def start_web(self, *arguments: object, env: Environment = None) -> Process:
        self.web = self.spawn("webhooks-admin", "serve", "--listen", self.listen, *arguments, env=env)
        self.web.wait_until(self.web_answers, "the web process answers")
        return self.web

    def web_answers(self) -> bool:
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/healthz", trust_env=False, verify=False).is_success
        return False

    def start_worker(self, *consumer_flags: object, env: Environment = None, wait: bool = True) -> Process:
        worker = self.spawn("huey_consumer", "webhooks_admin.worker.huey", *consumer_flags, env=env)
        if wait:
            self.wait_for_worker(worker)
        return worker

    def wait_for_worker(self, worker: Process) -> None:
        worker.wait_for_log("Huey consumer started")

    @cached_property
    def api_key(self) -> str:
        return self._do(api_keys.create_key, "tests")[1]

    @cached_property
    def api(self) -> Api:
        return self._clients.enter_context(Api(self.url, self.api_key))

    def create_operator(self, name: str = "operator", password: str = "a password for tests") -> tuple[str, str]:
        self._do(operators.create_operator, name, operators.hash_password(password))
        return name, password

    # Setting up is done in this process, since each command takes a second to start. They have tests of their own.

    def _loaded_settings(self) -> Settings:
        with contextlib.chdir(self.directory):
            return load_settings(environ=self.environment())

    def _do(self, service: Callable[..., Any], *arguments: object) -> Any:
        with contextlib.closing(Store(self._loaded_settings())) as store, store.write() as tx:
            return service(tx, *arguments)

    def log_tails(self, lines: int = 25, processes: int = 6) -> str:
        return "\n".join(
            f"--- {process.log_path}\n" + "\n".join(process.log.splitlines()[-lines:])
            for process in self.processes[-processes:]
        )
