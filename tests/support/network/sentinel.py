"""A Redis primary, its replica and the Sentinels that watch them, all on loopback and all with passwords."""

import contextlib
from pathlib import Path
from typing import Self
from urllib.parse import quote

import redis
import trustme

from tests.support.processes import Process
from tests.support.servers import Server, find_program
from tests.support.waiting import wait_for

NAME = "queue"
PASSWORD, SENTINEL_PASSWORD = "hunter2/@+", "hunter2&+other"


class Node(Server):
    """A Redis server or a Sentinel. It keeps its configuration file, which the Sentinels rewrite, across restarts."""

    def __init__(self, password: str, lines: list[str], authority: trustme.CA | None, *flags: str) -> None:
        self._command = [find_program("redis-server", "redis-server"), "redis.conf", *flags]
        super().__init__("sentinel")
        self.ca_file: Path | None = None
        ports = [f"port {self.port}"]
        if authority:
            self.ca_file = self.directory / "ca.pem"
            authority.cert_pem.write_to_path(self.ca_file)
            authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(self.directory / "own.pem")
            ports = ["port 0", f"tls-port {self.port}", "tls-replication yes", "tls-auth-clients no"]
            ports += ["tls-cert-file own.pem", "tls-key-file own.pem", "tls-ca-cert-file ca.pem"]
        (self.directory / "redis.conf").write_text(
            "\n".join(["bind 127.0.0.1", *ports, f"requirepass {password}", *lines])
        )
        tls = {"ssl": True, "ssl_ca_certs": str(self.ca_file)} if authority else {}
        self.client = redis.Redis("127.0.0.1", self.port, password=password, retry=None, **tls)

    def start(self) -> None:
        self.process = Process(self._command, self.directory / "redis.log", cwd=self.directory)
        self.process.wait_for_log("Sentinel ID" if "--sentinel" in self._command else "Ready to accept connections")
        self.process.wait_until(self._answers, "Redis accepts connections")

    def close(self) -> None:
        self.client.close()
        super().close()

    def _answers(self) -> bool:
        with contextlib.suppress(redis.ConnectionError):
            return bool(self.client.ping())
        return False


class WatchedRedis:
    """Use it in a `with` block. With `authority`, every connection uses TLS."""

    def __init__(self, *, sentinels: int, replica: bool = False, authority: trustme.CA | None = None) -> None:
        with contextlib.ExitStack() as stack:
            common = ['save ""', f"masterauth {PASSWORD}", "repl-diskless-sync-delay 0"]
            self.servers = [first := stack.enter_context(Node(PASSWORD, common, authority))]
            if replica:
                lines = [*common, f"replicaof 127.0.0.1 {first.port}"]
                self.servers.append(second := stack.enter_context(Node(PASSWORD, lines, authority)))
                wait_for(lambda: second.client.info()["master_link_status"] == "up", "the replica to catch up")
            lines = [
                f"sentinel monitor {NAME} 127.0.0.1 {first.port} {sentinels // 2 + 1}",
                f"sentinel auth-pass {NAME} {PASSWORD}",
                f"sentinel down-after-milliseconds {NAME} {2000 if replica else 600_000}",
                f"sentinel failover-timeout {NAME} 5000",
            ]
            self.sentinels = [
                stack.enter_context(Node(SENTINEL_PASSWORD, lines, authority, "--sentinel")) for _ in range(sentinels)
            ]
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def url(self, database: int = 0) -> str:
        hosts = ",".join(f"127.0.0.1:{one.port}" for one in self.sentinels)
        ca_file = self.servers[0].ca_file
        scheme, tls = ("rediss", f"&ssl_ca_certs={ca_file}") if ca_file else ("redis", "")
        options = f"sentinel_password={quote(SENTINEL_PASSWORD, safe='+')}{tls}"
        return f"{scheme}+sentinel://:{quote(PASSWORD, safe='+')}@{hosts}/{NAME}/{database}?{options}"

    def wait_until_ready_to_fail_over(self) -> None:
        def is_ready(sentinel: Node) -> bool:
            state = sentinel.client.sentinel_master(NAME)
            return state["num-slaves"] == 1 and state["num-other-sentinels"] == len(self.sentinels) - 1

        wait_for(lambda: all(map(is_ready, self.sentinels)), "the Sentinels to find each other and the replica")
