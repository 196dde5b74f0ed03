"""The Pyramid application: the API and the console side by side."""

from typing import Any

from pyramid.config import Configurator
from pyramid.router import Router

from ..errors import Refused
from ..logs import configure_logging
from ..runtime import Runtime, open_runtime, subscribers
from ..settings import parse_settings
from .request import Request

__all__ = ["main"]


def main(global_config: dict[str, str], **section: str) -> Router:
    """The Paste application factory, for `pserve` and other WSGI servers."""
    try:
        settings = parse_settings(section)
        configure_logging(settings)
        return make_app(open_runtime(settings), section)
    except Refused as refusal:
        raise SystemExit(f"Error: {refusal}") from None


def make_app(runtime: Runtime, section: dict[str, Any] | None = None) -> Router:
    own = {name: value for name, value in (section or {}).items() if name != "pyramid.includes"}
    with Configurator(settings=own, request_factory=Request) as config:
        config.registry.runtime = runtime
        config.include(".security")
        config.include(".proxy")
        config.include(".probes")
        config.include(".metrics")
        config.include(".api")
        config.include(".console")
        subscribers.connect(runtime.store, config)
    return config.make_wsgi_app()
