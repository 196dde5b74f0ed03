"""A real PgBouncer on loopback, in front of a test's PostgreSQL."""

import os
import socket
from pathlib import Path

from tests.support.processes import Process
from tests.support.servers import Postgres, Server, find_program


class PgBouncer(Server):
    """It hands out its few sessions in rotation, so that a client soon meets one that another has used."""

    def __init__(self, postgres: Postgres, mode: str = "transaction", sessions: int = 3) -> None:
        self._program = find_program("pgbouncer", "pgbouncer", Path("/usr/sbin"))
        super().__init__("pgbouncer")
        self._target_port, self._mode, self._sessions = postgres.port, mode, sessions

    def in_front_of(self, url: str) -> str:
        return url.replace(f":{self._target_port}/", f":{self.port}/")

    def start(self) -> None:
        (self.directory / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._target_port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\nauth_type = any\n"
            f"pool_mode = {self._mode}\ndefault_pool_size = {self._sessions}\nserver_round_robin = 1\n"
        )
        account = ["--user=nobody"] if os.geteuid() == 0 else []  # It refuses to run as root.
        command = [self._program, *account, "pgbouncer.ini"]
        self.process = Process(command, self.directory / "pgbouncer.log", cwd=self.directory)
        self.process.wait_until(self._listens, "PgBouncer listens")

    def _listens(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
