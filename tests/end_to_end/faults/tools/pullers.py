"""Two ordered pull endpoints beside the other traffic: one with a forwarder, and one with two racing consumers."""

from pathlib import Path

from tests.end_to_end.faults.tools.planting import spawn_with
from tests.end_to_end.faults.tools.traffic import Endpoints
from tests.support.installation import Installation
from tests.support.processes import Process

TIMEOUT, LEASE = 3, 6


class Pullers:
    def __init__(self, installation: Installation, endpoints: Endpoints):
        self.running: dict[str, Process] = {}
        self._installation = installation
        token, to = endpoints.add_pull_endpoint("forwarder", ordered=True)
        self._environment = {"FORWARD_URL": installation.url, "FORWARD_TOKEN": token, "no_proxy": "*"}
        forwarder = ["webhooks-forward", "--to", to, "--concurrency=20", f"--timeout={TIMEOUT}", f"--lease={LEASE}"]
        token, to = endpoints.add_pull_endpoint("consumers", ordered=True)
        consumer = [Path(__file__).with_name("consumer.py"), installation.url, token, LEASE, to]
        self._commands = {"forwarder": forwarder, "consumer": consumer, "other consumer": consumer}
        self.start_missing()

    def start_missing(self) -> None:
        for name in self._commands:
            if name not in self.running or not self.running[name].alive:
                self.start(name)

    def start(self, name: str, fault: str = "none") -> Process:
        self.running[name] = spawn_with(fault, self._installation, *self._commands[name], **self._environment)
        return self.running[name]

    def check_alive(self) -> None:
        for name, process in self.running.items():
            assert process.alive, f"No fault of the service ends the {name}:\n{process.log[-3000:]}"
