"""Real egress proxies on loopback. Give them only the test's own receivers to connect to."""

import socket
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


class Microsocks(_Proxy):
    scheme = "socks5"

    def __init__(self) -> None:
        self._program = find_program("microsocks", "microsocks")
        super().__init__("microsocks")

    def start(self) -> None:
        self._launch(self._program, "-i", "127.0.0.1", "-p", self.port, "-u", USER, "-P", PASSWORD)
