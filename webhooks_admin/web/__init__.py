"""The Pyramid application: the API and the console side by side."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from pyramid.config import Configurator
from pyramid.router import Router

from ..errors import Refused, Unavailable
from ..logs import configure_logging
from ..runtime import Runtime, open_runtime, subscribers
from ..services.reports import workers
from ..settings import log_warnings, parse_settings
from ..settings.sending import profile_of
from ..settings.worker_command import worker_command
from ..storage.store import Store
from .request import Request

__all__ = ["main"]


def main(global_config: dict[str, str], **section: str) -> Router:
    """The Paste application factory, for `pserve` and other WSGI servers."""
    try:
        settings = parse_settings(section)
        configure_logging(settings)
        log_warnings(settings, global_config.get("__file__"))
        return make_app(open_runtime(settings), section, global_config.get("__file__"))
    except Refused as refusal:
        raise SystemExit(f"Error: {refusal}") from None


def make_app(runtime: Runtime, section: dict[str, Any] | None = None, ini_file: str | Path | None = None) -> Router:
    own = {name: value for name, value in (section or {}).items() if name != "pyramid.includes"}
    with Configurator(settings=own, request_factory=Request) as config:
        config.registry.runtime = runtime
        config.include(".security")
        config.include(".disclosure")
        config.include(".proxy")
        config.include(".probes")
        config.include(".metrics")
        config.include(".api")
        config.include(".branding")
        config.include(".console")
        subscribers.connect(runtime.store, config)
    _tell_workers(runtime.store, ini_file)
    return config.make_wsgi_app()


def _tell_workers(store: Store, ini_file: str | Path | None) -> None:
    """Leave this process's settings in the database, to compare theirs with."""
    own = workers.WebProcess(profile_of(store.settings), worker_command(store.settings, ini_file))
    with suppress(Unavailable):  # a database that can only be read still serves pages
        with store.read() as tx:
            known = workers.web_process(tx)
        if known != own:
            with store.write() as tx:
                workers.note_web_process(tx, own)
