"""Registers a web process and its settings in the database, and keeps it in step with the shared settings."""

import contextlib
import logging
import os
import socket
import threading
import time
from pathlib import Path

from ..errors import Unavailable
from ..installation import web_processes
from ..settings.profiles import log_kept_settings
from ..settings.sharing import have_same_effect, offer_of
from ..settings.worker_command import worker_command
from ..tasks.settings_watch import FRESH_FOR
from ..values.ids import new_id
from . import Runtime

log = logging.getLogger(__name__)

_LOOK_EVERY = 1.0  # seconds


class WebPresence:
    """The registration and heartbeat of one `serve` command.

    It is created before the command forks. Every forked process calls `start`, and any of them may write a heartbeat.
    """

    def __init__(self, runtime: Runtime, ini_file: str | Path | None = None) -> None:
        self._store, self._queue = runtime.store, runtime.queue
        own, now = self._store.own_settings, self._store.clock()
        self._identity = web_processes.Identity(
            new_id("web", now), socket.gethostname(), os.getpid(), now, offer_of(own), worker_command(own, ini_file)
        )
        self._stopped = threading.Event()
        self._thread: threading.Thread | None = None

    def sign_on(self) -> None:
        with contextlib.suppress(Unavailable):  # a database that can only be read still serves pages
            with self._store.write() as tx:
                web_processes.sign_on(tx, self._identity)
            self._follow_the_installation()
        log_kept_settings(self._store.settings)

    def start(self) -> None:
        """Start the heartbeat thread. Call this method before serving requests, and call `stop` before forking."""
        self._stopped.clear()
        self._thread = threading.Thread(target=self._run, name="web-presence", daemon=True)
        self._thread.start()
        time.sleep(FRESH_FOR)

    def stop(self) -> None:
        self._stopped.set()
        if self._thread:
            self._thread.join()

    def sign_off(self) -> None:
        # If this fails, the other processes notice that the heartbeats have stopped.
        with contextlib.suppress(Unavailable), self._store.write() as tx:
            web_processes.sign_off(tx, self._identity)

    def step(self) -> None:
        with self._store.read() as tx:
            is_due = web_processes.is_heartbeat_due(tx, self._identity)
        if is_due:
            with self._store.write() as tx:
                web_processes.beat(tx, self._identity)
        self._follow_the_installation()

    def _follow_the_installation(self) -> None:
        """Adopt changed shared settings. Requests read them from the store, so only the queue has to be switched."""
        before, after = self._store.settings, self._store.settings_in_force()
        if not have_same_effect(before, after):
            if after.queue != before.queue:
                self._queue.switch_to(after.queue)
            self._store.settings = after

    def _run(self) -> None:
        while True:
            try:
                self.step()
            except Unavailable as error:
                log.debug("The heartbeat has to wait: %s", error)
            except Exception:
                log.exception("The heartbeat of this web process failed.")
            if self._stopped.wait(_LOOK_EVERY):
                return
