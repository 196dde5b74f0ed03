"""Serves the application with gunicorn: a few processes, each with a thread for every request."""

import logging
import os
import re
import signal
import socket
from collections.abc import Mapping
from typing import Any

from gunicorn.app.base import BaseApplication
from gunicorn.arbiter import Arbiter
from gunicorn.glogging import Logger
from pyramid.router import Router

from ..errors import Invalid, Misconfigured, Refused
from ..process import allow_every_file
from ..runtime.listening import listen_address, open_listener, origin_of
from ..runtime.web_presence import WebPresence
from ..settings.values import whole
from .connections import CLIENT_DEADLINE, Worker

log = logging.getLogger(__name__)

# Each process may hold a dozen connections, and PostgreSQL allows 100 unless told otherwise.
_MOST_PROCESSES_BY_DEFAULT = 4
_QUERY = re.compile(r"\?\S+")


def process_count(server_section: Mapping[str, str]) -> int:
    if not (written := server_section.get("workers", "").strip("\"' ")):
        return min(os.cpu_count() or 1, _MOST_PROCESSES_BY_DEFAULT)
    try:
        return whole(1, 1024)(written, "workers")
    except Invalid as error:
        raise Misconfigured(f"Wrong setting {error.detail}") from None


def serve(app: Router, listener: socket.socket, processes: int) -> None:
    """Until SIGINT or SIGTERM, which let the requests under way finish. The application has signed on."""
    presence: WebPresence = app.registry.presence
    presence.stop()  # each forked process has a thread of its own
    app.registry.runtime.close()  # forked processes must not share connections
    allow_every_file()
    log.info("Serving on %s", origin_of(listener), extra={"fields": {"processes": processes}})
    options = {
        "bind": f"fd://{listener.detach()}",
        "workers": processes,
        "worker_class": Worker,
        "keepalive": CLIENT_DEADLINE,
        # `proxy` decides whom to believe. Left alone, gunicorn believes whatever comes from loopback.
        "forwarded_allow_ips": "",
        "secure_scheme_headers": {},
        "control_socket_disable": True,
        "logger_class": _Logger,
        "post_worker_init": lambda worker: _begin_to_work(presence),
        "worker_exit": lambda arbiter, worker: app.registry.runtime.store.tally.write(),
    }
    master = os.getpid()
    try:
        _Arbiter(_Application(app, options)).run()
    except SystemExit as stop:
        # Every forked process leaves through here, and must not go on to run the caller's code.
        if os.getpid() != master:
            logging.shutdown()
            os._exit(stop.code if isinstance(stop.code, int) else 0)
        presence.sign_off()
        if stop.code:
            raise


def run_from_ini(app: Router, global_config: Mapping[str, str], **server_section: str) -> None:
    """The Paste server runner, for `pserve`."""
    try:
        listener = open_listener(listen_address(server_section), "`listen` under [server:main]")
        serve(app, listener, process_count(server_section))
    except Refused as refusal:
        # pserve would catch a SystemExit and end with status 0.
        os.write(2, f"Error: {refusal}\n".encode())
        os._exit(1)


class _Application(BaseApplication):
    def __init__(self, app: Router, options: dict[str, Any]) -> None:
        self._app, self._options = app, options
        super().__init__()

    def load_config(self) -> None:
        for name, value in self._options.items():
            self.cfg.set(name, value)

    def load(self) -> Router:
        return self._app


class _Arbiter(Arbiter):
    def handle_int(self) -> None:
        self.handle_term()

    def spawn_worker(self) -> Any:
        # Held until the child has handlers of its own. Otherwise it misses an early stop, which then takes 30 s.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
        try:
            return super().spawn_worker()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _begin_to_work(presence: WebPresence) -> None:
    presence.start()
    # Ctrl-C reaches the whole process group, and would end a process in the middle of a request.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})


class _Logger(Logger):
    """gunicorn's warnings and errors go where ours go. It keeps no access log."""

    def setup(self, cfg: Any) -> None:
        super().setup(cfg)
        self.error_log.handlers = []
        self.error_log.propagate = True
        self.error_log.setLevel(logging.WARNING)
        self.error_log.addFilter(_without_queries)


def _without_queries(record: logging.LogRecord) -> bool:
    # gunicorn quotes the URL of a request that failed, and a query can hold a portal link's token.
    record.msg, record.args = _QUERY.sub("", record.getMessage()), ()
    return True
