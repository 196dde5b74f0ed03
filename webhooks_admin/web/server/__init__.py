"""The HTTP server that `serve`, `run` and `pserve` start.

`processes` forks the web processes. In each of them an event loop (`event_loop`) does all the reading from clients and
writing to them (`connection`), so a slow client costs no thread. The WSGI application runs on a thread for each
request (`wsgi`, `threads`).

Parsing HTTP is left to httptools, and the sockets to uvloop. The connection handling is written here because the manual
promises deadlines for slow clients and dropping the slowest at the connection limit. A view must also learn when its
client has gone. gunicorn and uvicorn can do all that only through subclasses of their private classes.
"""

import logging
import os
import socket
from collections.abc import Callable, Mapping

from pyramid.router import Router

from ...errors import Invalid, Misconfigured, Refused
from ...process import allow_every_file, shorten_collector_pauses
from ...runtime.listening import listen_address, open_listener, origin_of
from ...runtime.web_presence import WebPresence
from ...settings.values import whole
from .event_loop import serve_connections
from .processes import run_in_processes

log = logging.getLogger(__name__)

# Each process may hold a dozen connections, and PostgreSQL allows 100 unless it is configured otherwise.
_MOST_PROCESSES_BY_DEFAULT = 4


def process_count(server_section: Mapping[str, str]) -> int:
    """Return the number of web processes that the ini file's `[server:main]` asks for, or else the default."""
    if not (written := server_section.get("workers", "").strip("\"' ")):
        return min(os.cpu_count() or 1, _MOST_PROCESSES_BY_DEFAULT)
    try:
        return whole(1, 1024)(written, "workers")
    except Invalid as error:
        raise Misconfigured(f"Wrong setting {error.detail}") from None


def serve(app: Router, listener: socket.socket, processes: int) -> None:
    """Serve until SIGINT or SIGTERM, and then finish the requests under way. Call `web.sign_on` for `app` first."""
    presence: WebPresence = app.registry.presence
    presence.stop()  # each forked process starts a heartbeat thread of its own
    app.registry.runtime.close()  # forked processes must not share database connections
    allow_every_file()
    shorten_collector_pauses()
    log.info("Serving on %s", origin_of(listener), extra={"fields": {"processes": processes}})

    def web_process(stop_pipe: int, should_stop: Callable[[], bool]) -> None:
        presence.start()
        serve_connections(app, listener, stop_pipe, should_stop, app.registry.waiting_pulls.close)
        store = app.registry.runtime.store
        store.tally.write()
        if store.tracer:
            store.tracer.flush()

    run_in_processes(web_process, processes, on_stop=listener.close)
    presence.sign_off()


def run_from_ini(app: Router, global_config: Mapping[str, str], **server_section: str) -> None:
    """The Paste server runner, which `pserve` calls."""
    try:
        listener = open_listener(listen_address(server_section), "`listen` under [server:main]")
        serve(app, listener, process_count(server_section))
    except Refused as refusal:
        # pserve would catch a SystemExit and end with status 0.
        os.write(2, f"Error: {refusal}\n".encode())
        os._exit(1)
