"""The Pyramid application, which serves the API, the console and the portal."""

from pathlib import Path
from typing import Any

from pyramid.config import Configurator
from pyramid.router import Router

from ..errors import Refused
from ..logs import configure_logging
from ..runtime import Runtime, open_runtime, subscribers
from ..runtime.web_presence import WebPresence
from ..settings import log_warnings, parse_settings
from ..tracing.starting import start_tracing
from .request import Request

__all__ = ["main"]


def main(global_config: dict[str, str], **section: str) -> Router:
    """The Paste application factory, for `pserve` and other WSGI servers."""
    ini_file = global_config.get("__file__")
    try:
        settings = parse_settings(section, read_from=ini_file)
        configure_logging(settings)
        log_warnings(settings)
        app = make_app(open_runtime(settings), section)
        sign_on(app, ini_file).start()
    except Refused as refusal:
        raise SystemExit(f"Error: {refusal}") from None
    return app


def sign_on(app: Router, ini_file: str | Path | None) -> WebPresence:
    """Register the application in the database as a web process, which shares its settings with the other processes."""
    app.registry.presence = presence = WebPresence(app.registry.runtime, ini_file)
    presence.sign_on()
    return presence


def make_app(runtime: Runtime, section: dict[str, Any] | None = None) -> Router:
    own = {name: value for name, value in (section or {}).items() if name != "pyramid.includes"}
    runtime.store.tracer = start_tracing()
    with Configurator(settings=own, request_factory=Request) as config:
        config.registry.runtime = runtime
        config.include(".security")
        config.include(".disclosure")
        config.include(".scheduling")
        config.include(".proxy")
        config.include(".probes")
        config.include(".metrics")
        config.include(".api")
        config.include(".branding")
        config.include(".console")
        subscribers.connect(runtime.store, config)
    return config.make_wsgi_app()
