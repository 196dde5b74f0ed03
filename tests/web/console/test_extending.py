"""Tests that Pyramid's command-line scripts, default permission and template search path work with the console."""

import sys

import pytest
from pyramid.config import Configurator
from pyramid.scripts.proutes import PRoutesCommand
from pyramid.scripts.pviews import PViewsCommand

from tests.support.web.console import words
from webhooks_admin.access import api_keys

MODULE = """
from pyramid.response import Response

def includeme(config):
    config.include("pyramid_jinja2")
    config.add_jinja2_search_path("branding:templates", prepend=True)
    for path in ("/forgotten", "/portal/{link}/forgotten", "/api/v1/forgotten"):
        config.add_route(path, path)
        config.add_view(lambda request: Response("private"), route_name=path)
"""
BASE = """{% extends "console/base.jinja2" %}{% block title %}Branded{% endblock %}"""


@pytest.fixture
def extended(make_site, tmp_path, monkeypatch):
    (tmp_path / "branding/templates/widgets").mkdir(parents=True)
    (tmp_path / "branding/__init__.py").write_text(MODULE)
    (tmp_path / "branding/templates/base.jinja2").write_text(BASE)
    (tmp_path / "branding/templates/widgets/password.jinja2").write_text("<p>Ask the help desk</p>")
    monkeypatch.syspath_prepend(tmp_path)
    yield make_site(includes="branding")
    del sys.modules["branding"]


def printed(command, site, *arguments):
    lines, script = [], command(["script", "development.ini", *arguments])

    def bootstrap(*_, request=None, **__):
        if request:
            request.registry = site.app.registry
        return {"registry": site.app.registry, "closer": lambda: None}

    script.bootstrap, script.setup_logging, script.out = bootstrap, lambda *_, **__: None, lines.append
    assert script.run() == 0
    return [" ".join(line.split()) for line in lines]


def test_a_view_that_names_no_permission_is_refused_to_everybody(extended):
    stranger, bearer = extended.stranger(), {"Authorization": f"Bearer {extended.do(api_keys.create_key, 'a')[1]}"}

    assert "/login" in stranger.get("/forgotten", status=303).location
    stranger.get("/portal/lnk_0/forgotten", status=403)
    stranger.get("/api/v1/forgotten", status=401)
    extended.customer().get("/portal/forgotten", status=403)
    stranger.get("/api/v1/forgotten", headers=bearer, status=403)


def test_an_included_module_replaces_or_extends_a_template(extended):
    assert words(extended.customer().get("/portal/endpoints/new"), "title").startswith("Branded")
    assert "Ask the help desk" in words(extended.stranger().get("/login"))
    Configurator().include("branding")  # a worker includes the module like this, without the console


def test_proutes_names_the_view_of_every_route(site):
    rows = [line.split() for line in printed(PRoutesCommand, site)[2:]]

    views = {(name, methods): view.removeprefix("webhooks_admin.web.") for name, _, view, methods in rows}

    assert views["endpoint_delete", "GET"] == "console.endpoints.lifecycle.ask_to_delete"
    assert views["endpoint_delete", "POST"] == "console.endpoints.lifecycle.delete"
    assert views["api:/tenants/{tenant}/endpoints", "POST"] == "api.resources.endpoints.create_endpoint"
    assert {name for name, _ in views} == {route.name for route in site.app.routes_mapper.get_routes()}
    assert "<unknown>" not in views.values()


@pytest.mark.parametrize(
    ("path", "view", "permission"),
    [
        ("/deliveries", "console.history.deliveries.list_deliveries", "view"),
        ("/portal/lnk_0/endpoints/ep_1/secret", "console.endpoints.secrets.reveal", "change"),
        ("/password", "console.access.own_password.change_own_password", "own_account"),
        ("/api/v1/event-types/a", "api.resources.event_types.save_event_type", "api_all_tenants"),
        ("/metrics", "metrics.metrics", "metrics"),
    ],
)
def test_pviews_shows_the_view_and_its_permission(site, path, view, permission):
    lines = printed(PViewsCommand, site, path)

    assert lines[lines.index(f"webhooks_admin.web.{view}") + 1] == f"required permission = {permission}"
