"""Runs the web process and one worker as child processes. When either ends, the other is stopped too."""

import contextlib
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping

from ...errors import Refused
from ...settings import Settings
from ..common import note

_TICK = 0.1
_MARGIN = 15  # seconds that a stopping child gets, on top of the longest time that recording an attempt can take


def supervise(
    settings: Settings,
    listener: socket.socket,
    environ: Mapping[str, str],
    should_stop: Callable[[], bool],
    on_tick: Callable[[], None] = lambda: None,
) -> None:
    """Run both children until `should_stop` returns True. If a child ends first, stop the other and raise `Refused`."""
    children: dict[str, subprocess.Popen[bytes]] = {}
    try:
        with listener:
            port = listener.fileno()
            children["web process"] = _spawn(environ, "webhooks_admin", "serve", f"--inherited-socket={port}", fd=port)
        children["worker"] = _spawn(environ, "huey.bin.huey_consumer", "webhooks_admin.worker.huey")
        while True:
            ended = {name: status for name, child in children.items() if (status := child.poll()) is not None}
            # This check comes after the poll, because a service manager's SIGTERM may have ended a child just now.
            if should_stop():
                break
            for name, status in ended.items():
                how = f"with status {status}" if status >= 0 else f"on signal {-status}"
                raise Refused(f"The {name} ended {how}, so everything was stopped; its last lines are above.")
            on_tick()
            time.sleep(_TICK)
        with contextlib.suppress(OSError):  # the terminal may be gone
            note("Stopping; attempts in flight are finished first.")
    finally:
        _stop(list(children.values()), settings.longest_claim.total_seconds() + _MARGIN)


def _spawn(environ: Mapping[str, str], module: str, *arguments: str, fd: int | None = None) -> subprocess.Popen[bytes]:
    # The child inherits the mask, so it never gets the terminal's signals. It gets only this process's SIGTERM.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGHUP})
    try:
        # The console scripts may not be on PATH, so Python runs the module. -P keeps the current folder off sys.path.
        command = [sys.executable, "-P", "-m", module, *arguments]
        return subprocess.Popen(command, env=environ, stdin=subprocess.DEVNULL, pass_fds=[] if fd is None else [fd])
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _stop(children: list[subprocess.Popen[bytes]], timeout: float) -> None:
    deadline = time.monotonic() + timeout
    for child in children:
        child.terminate()
    for child in children:
        try:
            child.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()
