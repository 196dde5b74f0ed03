"""Throwaway PostgreSQL and Redis servers on loopback."""

import contextlib
import itertools
import os
import pwd
import shutil
import signal
import tempfile
from pathlib import Path
from typing import Any, Self

import psycopg
import redis

from tests.support.processes import Process, free_port


class MissingProgram(Exception):
    def __init__(self, name: str, package: str) -> None:
        super().__init__(f"{name} is not installed. On Debian or Ubuntu: sudo apt-get install {package}")


def find_program(name: str, package: str, *other_places: Path) -> Path:
    search_path = os.pathsep.join([os.environ.get("PATH", ""), *map(str, other_places)])
    if found := shutil.which(name, path=search_path):
        return Path(found)
    raise MissingProgram(name, package)


class Server:
    """Use it in a `with` block, or call `start` and `close`. It keeps its port and its files across restarts."""

    process: Process | None = None

    def __init__(self, name: str, parent: Path | None = None) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix=f"webhooks-{name}-", dir=parent))
        self.port = free_port()

    def start(self) -> None:
        raise NotImplementedError

    def crash(self) -> None:
        """SIGKILL for all its processes. `start` brings it back."""
        if self.process:
            self.process.kill()

    def restart(self) -> None:
        self.crash()
        self.start()

    def close(self) -> None:
        self.crash()
        shutil.rmtree(self.directory)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Postgres(Server):
    """With `durable=False` it never calls fsync: quicker, and still safe against anything but a power cut."""

    def __init__(self, *, durable: bool = True, parent: Path | None = None, **settings: object) -> None:
        debian_places = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        self.programs = find_program("initdb", "postgresql", *debian_places).resolve().parent
        super().__init__("postgres", parent)
        self._settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "fsync": "on" if durable else "off",
            # Keeps shared memory among the server's files, so that a crash leaks none.
            "dynamic_shared_memory_type": "mmap",
            **settings,
        }
        self._names = (f"webhooks_{number}" for number in itertools.count(1))
        self._account: dict[str, Any] = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.directory, nobody.pw_uid, nobody.pw_gid)

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def start(self) -> None:
        if not (self.directory / "data").exists():
            initdb = self._launch("initdb", "--username=postgres", "--auth=trust", "-E", "UTF8", "--no-locale", "-N")
            if initdb.wait(timeout=120) != 0:
                raise RuntimeError(f"initdb failed:\n{initdb.log}")
        self.process = self._launch("postgres", *(f"--{name}={value}" for name, value in self._settings.items()))
        self.process.wait_until(self.answers, "PostgreSQL accepts connections", timeout=180)

    def stop(self) -> None:
        if self.process:
            self.process.stop(signal.SIGINT)

    def close(self) -> None:
        if self.process:
            self.process.stop(signal.SIGQUIT)
        super().close()

    def answers(self) -> bool:
        with contextlib.suppress(psycopg.OperationalError):
            return bool(self.query("SELECT 1"))
        return False

    def query(self, statement: str, database: str = "postgres") -> list[tuple[Any, ...]]:
        with psycopg.connect(self.url(database), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def new_database(self, template: str | None = None) -> str:
        """The URL of a new database: empty, or a copy of the one at the URL `template`."""
        name = next(self._names)
        self.query(f"CREATE DATABASE {name} TEMPLATE {database_name(template) if template else 'template0'}")
        return self.url(name)

    def drop_database(self, url: str) -> None:
        self.query(f"DROP DATABASE {database_name(url)} WITH (FORCE)")

    def _launch(self, program: str, *arguments: str) -> Process:
        command = [self.programs / program, "-D", "data", *arguments]
        return Process(command, self.directory / "postgres.log", cwd=self.directory, **self._account)


def database_name(url: str) -> str:
    return url.rpartition("/")[2]


class Redis(Server):
    """It saves nothing, so a restart wipes it."""

    DATABASES = 1024

    def __init__(self) -> None:
        self._program = find_program("redis-server", "redis-server")
        super().__init__("redis")
        self._numbers = iter(range(self.DATABASES))

    def url(self, database: int = 0) -> str:
        return f"redis://127.0.0.1:{self.port}/{database}"

    def start(self) -> None:
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", "", "--databases", str(self.DATABASES)]
        self.process = Process([self._program, *options], self.directory / "redis.log", cwd=self.directory)
        self.process.wait_until(self.answers, "Redis accepts connections")

    def answers(self) -> bool:
        with contextlib.suppress(redis.ConnectionError), redis.Redis.from_url(self.url()) as client:
            return bool(client.ping())
        return False

    def new_database(self) -> str:
        """The URL of a database that nothing has used."""
        return self.url(next(self._numbers))

    def command(self, *words: object) -> None:
        with redis.Redis.from_url(self.url()) as client:
            client.execute_command(*words)

    def wipe(self, url: str) -> None:
        with redis.Redis.from_url(url) as client:
            client.flushdb()
