"""Configures page rendering: Jinja2, the variables that every template can use, static files and flash messages."""

from datetime import timedelta
from functools import partial
from typing import Any
from urllib.parse import urlencode
from zlib import crc32

from pyramid.config import Configurator
from pyramid.events import BeforeRender
from pyramid.interfaces import ISession
from pyramid.session import SignedCookieSessionFactory
from pyramid_jinja2 import EXTRAS_CONFIG_PHASE

from ....presentation import wording
from ....queue.missed import MOST_MISSED
from ....recovery.verdict import facts_of_run, verdict
from ....reports.diagnosis import CAP
from ....resources import folder
from ....signing.schemes import signing_problem
from ....values.names import SYSTEM_TENANT, wants
from ....values.statuses import FINAL, Priority
from ...request import Request
from ...security import cookie_options
from ..forms.form_ids import new_form_id
from . import formatting
from .markdown import markdown, summary


def includeme(config: Configurator) -> None:
    # `trim_blocks` is left off, because it would join a line that ends in a tag to the next line without a space.
    config.add_settings({"jinja2.undefined": "strict", "jinja2.lstrip_blocks": True})
    config.include("pyramid_jinja2")
    # The second search path lets a custom `base.jinja2` extend the built-in one as `console/base.jinja2`.
    for templates in (folder("templates") / "console", folder("templates")):
        config.add_jinja2_search_path(str(templates))
    config.action(None, lambda: _configure_environment(config.get_jinja2_environment()), order=EXTRAS_CONFIG_PHASE)
    config.add_subscriber(_add_page_values, BeforeRender)
    config.set_session_factory(_flash_session)
    for name, files in (("static/deform", "deform:static/css"), ("static", str(folder("static")))):
        # Allow only GET. Otherwise the CSRF check would parse any body that an anonymous client posts to a static URL.
        config.add_static_view(name, files, cache_max_age=timedelta(days=1), request_method="GET")


def _configure_environment(environment: Any) -> None:
    # Resolve template names on the search path only. By default they are first resolved relative to the referring
    # template, so built-in templates would override custom ones, and would be recompiled for every page.
    environment.join_path = lambda name, parent: name
    environment.filters.update({function.__name__: function for function in (*formatting.FILTERS, markdown, summary)})
    assets = b"".join(path.read_bytes() for path in sorted((folder("static") / "console").glob("*.*")))
    environment.globals.update(
        wording=wording,
        wants=wants,
        job_verdict=verdict,
        facts_of_run=facts_of_run,
        signing_problem=signing_problem,
        assets_version=f"{crc32(assets):x}",
        CAP=CAP,
        MOST_MISSED=MOST_MISSED,
        FINAL=FINAL,
        SHOWN_BYTES=formatting.SHOWN_BYTES,
        SYSTEM_TENANT=SYSTEM_TENANT,
        TEST=Priority.TEST,
    )


def _add_page_values(event: BeforeRender) -> None:
    if isinstance(request := event["request"], Request):
        event.update(
            visitor=request.visitor,
            form_id=new_form_id(request),
            url=request.path_to,
            here=partial(_here, request),
            take_notices=partial(_take_notices, request),
            settings=request.store.settings,
            now=request.store.clock(),
        )


def _here(request: Request, path: str | None = None, /, **changes: object) -> str:
    """Return the URL of the current page, or of `path`, with the current query parameters updated by `changes`."""
    query = {name: value for name, value in {**request.GET, **changes}.items() if value not in (None, "")}
    return (path or request.script_name + request.area_prefix + request.path_in_area) + (
        f"?{urlencode(query)}" if query else ""
    )


def _take_notices(request: Request, queue: str = "") -> list[str]:
    # A background refresh must not consume a flash message that is meant for another tab. Peek first, because popping
    # an empty queue would still set the cookie.
    waiting = "X-Refresh" not in request.headers and request.session.peek_flash(queue)
    return request.session.pop_flash(queue) if waiting else []


def _flash_session(request: Request) -> ISession:
    """Return the cookie session that carries flash messages. Logins do not use it: they are stored in the database.

    The factory is built for each request, because the cookie's path differs between the console and each portal link.
    """
    factory = SignedCookieSessionFactory(
        request.store.vault.derive("notice"),
        cookie_name="webhooks_notice",
        salt=f"flash {request.area_prefix}",
        max_age=60,
        timeout=60,
        reissue_time=None,
        **cookie_options(request, request.area_prefix),
    )
    return factory(request)
