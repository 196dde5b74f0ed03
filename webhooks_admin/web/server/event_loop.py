"""The event loop of one web process. It accepts connections, limits their number and enforces their deadlines."""

import asyncio
import contextlib
import faulthandler
import logging
import socket
import sys
import time
from collections.abc import Callable
from email.utils import formatdate
from functools import partial
from wsgiref.types import WSGIApplication

import uvloop

from ...process import wake_without_preempting
from ...runtime.listening import BACKLOG
from .connection import Connection, Exchange
from .threads import Threads
from .wsgi import run_application

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 1000

# In seconds. A client gets CLIENT_DEADLINE to send a request's head, and as long to send or read each 64 KiB of a body.
# An idle connection is kept for as long, which is longer than proxies keep theirs, so that a proxy never reuses a
# connection just as it is closed here.
CLIENT_DEADLINE = 75.0
_DEADLINE_WHEN_STOPPING = 5.0
_STOP_WITHIN = 30
_EXIT_IF_STUCK_FOR = 60
# A thread that wants the GIL waits this long before the running thread has to give it up. A publish needs the GIL
# again after every call to the database or a socket, so Python's 5 ms would add up to 100 ms beside one busy page.
_GIL_SWITCH_INTERVAL = 0.0005


def serve_connections(
    app: WSGIApplication,
    listener: socket.socket,
    stop_pipe: int,
    should_stop: Callable[[], bool],
    on_stop: Callable[[], None],
) -> None:
    """Serve `app` until `stop_pipe` becomes readable or `should_stop` returns True.

    `on_stop` is then called, to end the requests that are only waiting. The others are finished first.
    """
    sys.setswitchinterval(_GIL_SWITCH_INTERVAL)
    wake_without_preempting()
    loop = uvloop.new_event_loop()

    def postpone_exit() -> None:
        # If the loop gets stuck, the process prints every thread's stack and exits, and its parent replaces it.
        faulthandler.dump_traceback_later(_EXIT_IF_STUCK_FOR, exit=True)
        loop.call_later(_EXIT_IF_STUCK_FOR / 6, postpone_exit)

    postpone_exit()
    loop.run_until_complete(Server(app, loop, on_stop).run(listener, stop_pipe, should_stop))


class Server:
    """The connections of one process, and the threads that run their requests."""

    def __init__(
        self, app: WSGIApplication, loop: asyncio.AbstractEventLoop, on_stop: Callable[[], None] = lambda: None
    ) -> None:
        self.loop = loop
        self._on_stop = on_stop
        self.is_stopping = False
        self.date = ""  # for the Date header, renewed every second
        self._app = app
        self._threads = Threads()
        self._connections: set[Connection] = set()

    async def run(self, listener: socket.socket, stop_pipe: int, should_stop: Callable[[], bool]) -> None:
        stop = asyncio.Event()
        self.loop.add_reader(stop_pipe, stop.set)
        self._tick(CLIENT_DEADLINE)
        accepting = await self.loop.create_server(partial(Connection, self), sock=listener, backlog=BACKLOG)
        while not (stop.is_set() or should_stop()):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), 1)
            self._tick(CLIENT_DEADLINE)

        self.loop.remove_reader(stop_pipe)
        self.is_stopping = True
        accepting.close()
        self._on_stop()
        give_up_at = time.monotonic() + _STOP_WITHIN
        while self._connections and time.monotonic() < give_up_at:
            await asyncio.sleep(0.02)
            for connection in list(self._connections):
                connection.close_if_idle()
            self._tick(_DEADLINE_WHEN_STOPPING)

    def admit(self, connection: Connection) -> None:
        """Count a new connection. At the limit, drop the connection that has kept this process waiting longest."""
        self._connections.add(connection)
        if len(self._connections) > MAX_CONNECTIONS:
            # The new connection is among the candidates, so it is dropped itself if all others have a request running.
            waiting = {each: each.waiting_since for each in self._connections if each.waiting_since is not None}
            min(waiting, key=waiting.__getitem__).abort()

    def forget(self, connection: Connection) -> None:
        self._connections.discard(connection)

    def start(self, exchange: Exchange) -> None:
        self._threads.run(partial(run_application, self._app, exchange))

    def _tick(self, deadline: float) -> None:
        self.date = formatdate(usegmt=True)
        cutoff = time.monotonic() - deadline
        for connection in list(self._connections):
            if connection.waiting_since is not None and connection.waiting_since < cutoff:
                connection.abort()
