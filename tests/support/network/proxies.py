"""Real egress proxies on loopback. Give them only the test's own receivers to connect to."""

import os
import socket
from pathlib import Path
from urllib.parse import quote

from tests.support.processes import Process
from tests.support.servers import Server, find_program

USER, PASSWORD = "egress", "hunter2"


class _Proxy(Server):
    scheme: str

    def url(self, password: str | None = PASSWORD, host: str = "127.0.0.1") -> str:
        credentials = "" if password is None else f"{USER}:{quote(password, safe='')}@"
        return f"{self.scheme}://{credentials}{host}:{self.port}"

    def _launch(self, *command: object) -> None:
        self.process = Process(list(map(str, command)), self.directory / "proxy.log", cwd=self.directory)
        self.process.wait_until(self._listens, "the proxy listens")

    def _listens(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Tinyproxy(_Proxy):
    scheme = "http"

    def __init__(self, *rules: str) -> None:
        self._program, self._rules = find_program("tinyproxy", "tinyproxy-bin"), rules
        super().__init__("tinyproxy")

    def start(self) -> None:
        lines = ["Listen 127.0.0.1", f"Port {self.port}", "Timeout 600", f"BasicAuth {USER} {PASSWORD}", *self._rules]
        (self.directory / "tinyproxy.conf").write_text("\n".join([*lines, ""]))
        self._launch(self._program, "-d", "-c", "tinyproxy.conf")


class Squid(_Proxy):
    """It has no cache and no pinger. It refuses every host but this one before looking it up, so it never asks DNS."""

    scheme = "http"

    def __init__(self, *rules: str) -> None:
        self._program, self._rules = find_program("squid", "squid", Path("/usr/sbin")), rules
        super().__init__("squid")
        self._name = f"webhooks{self.port}"

    def start(self) -> None:
        folder = self.directory
        (folder / "hosts").write_text("127.0.0.1 localhost\n")
        (folder / "login.sh").write_text(
            f'while read given; do [ "$given" = "{USER} {PASSWORD}" ] && echo OK || echo ERR; done'
        )
        lines = [
            *(f"http_port 127.0.0.1:{self.port}", "visible_hostname localhost", "max_filedescriptors 256"),
            *(f"hosts_file {folder}/hosts", "dns_nameservers 127.0.0.1", "udp_incoming_address 127.0.0.1"),
            *("cache deny all", "cache_mem 0 MB", "digest_generation off", "pinger_enable off"),
            *("pid_filename none", "netdb_filename none", "access_log none", "cache_log /dev/null"),
            *(f"auth_param basic program /bin/sh {folder}/login.sh", "auth_param basic children 1"),
            *("acl here dstdomain -n localhost 127.0.0.1", "http_access deny !here"),
            *self._rules,
            *("acl known proxy_auth REQUIRED", "http_access allow known"),
        ]
        (folder / "squid.conf").write_text("\n".join([*lines, ""]))
        if os.geteuid() == 0:
            folder.chmod(0o755)  # It gives up root's rights.
        self._launch(self._program, "-N", "-d1", "-n", self._name, "-f", folder / "squid.conf")

    def crash(self) -> None:
        super().crash()
        for shared_memory in Path("/dev/shm").glob(f"{self._name}-*"):
            shared_memory.unlink()


class Microsocks(_Proxy):
    scheme = "socks5"

    def __init__(self) -> None:
        self._program = find_program("microsocks", "microsocks")
        super().__init__("microsocks")

    def start(self) -> None:
        self._launch(self._program, "-i", "127.0.0.1", "-p", self.port, "-u", USER, "-P", PASSWORD)
