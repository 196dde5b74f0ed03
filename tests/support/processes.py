"""Child processes that log to a file and leave nothing behind."""

import contextlib
import random
import signal
import socket
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import psutil

from tests.support.waiting import wait_for

_ports = random.SystemRandom()


def free_port() -> int:
    """A loopback port below the ephemeral range, so that no outgoing connection takes it while its server is down."""
    while True:
        port = _ports.randrange(11_000, 32_000)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def is_running(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Process:
    """A program and whatever it forks. Its stdout and stderr are appended to `log_path`."""

    def __init__(self, command: Sequence[str | Path], log_path: Path, **options: Any) -> None:
        self.log_path = log_path
        with log_path.open("ab") as log:
            self.popen = psutil.Popen(
                [str(word) for word in command], stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options
            )
        self.pid: int = self.popen.pid
        # Remembered, because children can no longer be found once their parent has died.
        self._seen: set[psutil.Process] = set()

    @property
    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    @property
    def alive(self) -> bool:
        return self.popen.poll() is None

    def family(self) -> list[psutil.Process]:
        """The process and its descendants that still run, the parent first."""
        with contextlib.suppress(psutil.NoSuchProcess):
            if self.alive:
                self._seen.update(self.popen.children(recursive=True))
        self._seen = {child for child in self._seen if is_running(child)}
        return [self.popen, *self._seen] if self.alive else list(self._seen)

    def wait_until(self, ready: Callable[[], object], what: str, timeout: float = 90) -> None:
        """Like `wait_for`, but fails at once, with the log, if the process ends first."""

        def probe() -> object:
            ended = not self.alive
            if (answer := ready()) or not ended:
                return answer
            raise RuntimeError(f"The process ended with {self.popen.returncode} before {what}:\n{self.log[-4000:]}")

        wait_for(probe, what, timeout)
        self.family()

    def wait_for_log(self, text: str) -> None:
        self.wait_until(lambda: text in self.log, f"{text!r} in {self.log_path.name}")

    def send_signal(self, number: int) -> None:
        """Signal the parent alone, as `kill` does."""
        self.family()
        self.popen.send_signal(number)

    def signal_family(self, number: int) -> None:
        """Signal the parent and every child, as Ctrl-C and systemd do."""
        for member in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                member.send_signal(number)

    def wait(self, timeout: float = 60) -> int:
        """The exit status; negative if a signal ended it."""
        wait_for(lambda: not self.alive, f"process {self.pid} to end", timeout)
        return int(self.popen.returncode)

    def stop(self, number: int = signal.SIGTERM) -> int:
        if self.alive:
            self.send_signal(number)
        return self.wait()

    def kill(self) -> None:
        # Stopped first, so that the parent forks no child that the kill would miss.
        self.signal_family(signal.SIGSTOP)
        self.signal_family(signal.SIGKILL)
        wait_for(lambda: not self.family(), f"process {self.pid} and its children to die", every=0.01)
