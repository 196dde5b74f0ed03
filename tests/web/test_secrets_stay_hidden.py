"""Every secret of an endpoint holds a marker, and nobody who may not see secrets finds one on any route.

The routes come from the application's own table, so a new page is walked without a change here. Its receiver is a real
one that repeats all that it gets.
"""

import json
import logging
import re
from base64 import b64encode
from itertools import chain
from types import SimpleNamespace

import pytest
from pyramid.config import Configurator
from pyramid.response import Response
from sqlalchemy import select

from tests.support.engine import MINUTE
from tests.support.network.receiver import respond
from tests.support.web.console import Site, on_both_databases, words
from webhooks_admin.access import api_keys
from webhooks_admin.access.api_keys import KeyScope
from webhooks_admin.db.models import Attempt, Delivery, Endpoint, Message, Redelivery
from webhooks_admin.endpoints import editing, lifecycle
from webhooks_admin.logs import TextFormatter
from webhooks_admin.protocol.outcomes import ErrorCode, Outcome
from webhooks_admin.publishing import publisher
from webhooks_admin.recovery import bulk_redelivery
from webhooks_admin.reports.replies import REPLY_WITHHELD

pytest_plugins = ["tests.support.network.wire"]

MARKER = re.compile(r"marker-[a-z]+", re.IGNORECASE)
# Those who may change an endpoint see these. The rest nobody gets by a GET, but for the signing secret's own route.
FOR_ADMINS = {f"marker-{name}" for name in ("path", "query", "earlier", "tokenpath", "template", "location")}
BASIC = b64encode(b"marker-user:marker-password").decode()


@pytest.fixture
def backend():
    return "sqlite"


@pytest.fixture
def site(make_web_app):
    return Site(make_web_app())


def echo(status, headers=None):
    def reply(exchange):
        request = exchange.request
        repeated = {"target": request.target, "headers": request.headers, "body": request.body.decode()}
        return respond(status, json.dumps(repeated).replace("/", "\\/"), headers)(exchange)

    return reply


@pytest.fixture
def planted(site, receiver, make_wire, caplog):
    """Endpoints in every kind of trouble, whose receivers have repeated every secret."""
    caplog.set_level(logging.DEBUG, "webhooks_admin")
    engine, furniture = site.engine, site.furnish()
    engine.do(lifecycle.delete, furniture.endpoints)

    def url(path, reply):
        address = receiver.script(f"/{path}/marker-path", reply)
        return address.replace("://", "://marker-user:marker-password@") + "?key=marker-query"

    def oauth(path, reply):
        token_url = receiver.script(f"/{path}/marker-tokenpath", reply)
        return {"token_url": token_url, "client_id": "shop", "client_secret": "marker-client"}

    granted = oauth("grant", respond(200, '{"access_token": "marker-token"}'))
    refused = oauth("refuse", respond(404, '{"error": "no /refuse/marker-tokenpath here"}'))
    moved = respond(301, 'See <a href="/to/marker-location">', {"Location": "/to/marker-location"})
    common = {"headers": {"X-Key": "Token marker-header"}, "signing": "github", "secret": "marker-signing"}
    kinds = {
        "plain": {"url": receiver.script("/marker-earlier", echo(404))},
        "templated": {"url": url("a", echo(410)), "template": '{"key": "marker-template"}'},
        "broken": {"url": url("b", echo(200)), "template": '{"key": {{ "marker-template" + 1 }}}'},
        "granted": {"url": url("c", echo(500)), "oauth": granted},
        "refused": {"url": url("d", echo(200)), "oauth": refused},
        "moved": {"url": url("e", moved)},
        "knowing": {"url": url("f", respond(401, "expected a signature by marker-signing"))},
    }
    ids = {name: engine.add_endpoint(**common, **fields) for name, fields in kinds.items()}
    engine.add_endpoint("_system", url("pager", echo(500)))
    message, wire = site.publish(), make_wire(total_timeout=site.store.settings.total_timeout.seconds)
    engine.run(lambda claim: wire.run(wire.attempt(claim)))
    engine.do(editing.update_endpoint, ids["plain"], url=url("g", echo(404)))
    engine.do(publisher.send_test, ids["plain"])
    engine.run(lambda claim: wire.run(wire.attempt(claim)))
    engine.do(bulk_redelivery.start, ids["broken"], bulk_redelivery.Selection(message.created_at))
    assert all(engine.rows(Attempt, Attempt.endpoint_id == endpoint_id) for endpoint_id in ids.values())

    rows = {"endpoints": Endpoint, "messages": Message, "deliveries": Delivery, "attempts": Attempt}
    everything = {kind: [row_id] for kind, row_id in vars(furniture).items()}
    for kind, model in {**rows, "redeliveries": Redelivery}.items():
        everything[kind] = [row.id for row in engine.rows(model)]
    return SimpleNamespace(**ids, everything=everything, origin=receiver.url("").rstrip("/"))


def with_key(site, scope, tenant=None):
    program = site.stranger()
    program.authorization = ("Bearer", site.do(api_keys.create_key, "walker", tenant, scope)[1])
    return program


def paths_of(route, everything):
    """The route, with every id that it could take. One for a kind of thing that is not known here gets every id."""
    kind = re.search(r"([\w-]+)/\{id\}", route.pattern)
    ids = everything.get(kind[1], list(chain(*everything.values()))) if kind else [""]
    fixed = {"tenant": "acme", "name": "invoice.paid", "link": "", "slash": "", "subpath": "console/console.css"}
    for area in ("", "portal/"):
        for row_id in ids:
            yield route.generate({**fixed, "area": area, "id": row_id})


def walk(site, visitor, planted):
    """The markers that a GET of any route shows to this visitor, each with a path that shows it."""
    routes = site.app.routes_mapper.get_routes(include_static=True)
    paths = {path for route in routes for path in paths_of(route, planted.everything)}
    searches = ["127.0.0.1", *planted.everything["attempts"][-2:], " ".join(planted.everything["endpoints"][:3])]
    paths |= {f"{area}/search?q={text}" for area in ("", "/portal") for text in searches}
    found, answered = {}, ""
    for path in sorted(paths):
        response = visitor.get(path, status="*")
        assert response.status_code < 500, path
        shown = f"{response.headerlist} {response.body.decode(errors='replace')}".replace(BASIC, "marker-basic")
        found |= {marker.lower(): path for marker in MARKER.findall(shown)}
        answered += shown if response.status_code == 200 else ""
    return found, answered


READERS = {
    "read-only operator": lambda site: site.operator("viewer", read_only=True),
    "read-only link": lambda site: site.customer(read_only=True),
    "read key": lambda site: with_key(site, KeyScope.READ),
    "tenant's read key": lambda site: with_key(site, KeyScope.READ, "acme"),
}
OUTSIDERS = {
    "publish key": lambda site: with_key(site, KeyScope.PUBLISH),
    "metrics key": lambda site: with_key(site, KeyScope.METRICS),
    "stranger": lambda site: site.stranger(),
}


def test_no_route_shows_a_marker_to_whoever_may_not_see_secrets(site, planted, caplog):
    for name, make_visitor in (READERS | OUTSIDERS).items():
        found, answered = walk(site, make_visitor(site), planted)
        assert found == {}, name
        assert (planted.origin in answered) == (name in READERS), name
    logged = [TextFormatter().format(record) for record in [*caplog.get_records("setup"), *caplog.records]]
    assert any(planted.moved in line for line in logged)
    assert not MARKER.search(" ".join(logged))


def test_the_same_walk_finds_them_as_somebody_who_may_see_them(site, planted):
    # One receiver has repeated the signing secret, which these may reveal anyway.
    expected = FOR_ADMINS | {"marker-signing"}
    assert set(walk(site, site.operator(), planted)[0]) == expected
    assert set(walk(site, site.customer(), planted)[0]) == expected
    assert set(walk(site, with_key(site, None), planted)[0]) == expected


def test_the_audit_log_and_alerts_hold_no_marker(site, planted):
    assert site.engine.alerts()
    assert not MARKER.search(repr([site.engine.alerts(), site.everything_stored()["audit_entries"]]))


@on_both_databases
def test_a_reader_searches_by_the_origin_and_not_by_the_rest(site):
    endpoint_id = site.engine.add_endpoint(url="https://before.example/hook")
    site.engine.do(editing.update_endpoint, endpoint_id, url="https://chat.example:8443/marker-path?key=marker-query")
    visitors = [
        (site.operator(), ""),
        (READERS["read-only operator"](site), ""),
        (site.customer(read_only=True), "/portal"),
    ]
    for text, expected in [
        ("chat.example:8443", [True, True, True]),
        ("before.example", [False, False, False]),
        ("https://chat.example:8443/marker-path?key=marker-query", [True, False, False]),
        (" HTTPS://Chat.example:8443/marker-path ", [True, False, False]),
        ("https://chat.example:8443/another-path", [False, False, False]),
        ("marker-query", [False, False, False]),
    ]:
        for page in ("endpoints", "search"):
            answers = [visitor.get(f"{area}/{page}", {"q": text}).maybe_follow() for visitor, area in visitors]
            assert [endpoint_id in answer for answer in answers] == expected, (page, text)


@on_both_databases
def test_a_reader_is_told_what_is_hidden_and_keeps_the_rest_of_a_reply(site, planted):
    viewer, reader = site.operator("viewer", read_only=True), with_key(site, KeyScope.READ)
    assert "Template Hidden from read-only access" in words(viewer.get(f"/endpoints/{planted.templated}"))
    shown = reader.get(f"/api/v1/tenants/acme/endpoints/{planted.templated}").json
    assert (shown["url"], shown["template"]) == (planted.origin, None)

    def attempt_of(endpoint_id):
        delivery = site.engine.rows(Delivery, Delivery.endpoint_id == endpoint_id)[0]
        assert "Authorization: B" in words(viewer.get(f"/deliveries/{delivery.id}"))
        return reader.get(f"/api/v1/tenants/acme/deliveries/{delivery.id}/attempts").json["data"][0]

    assert attempt_of(planted.templated)["response_excerpt"] == REPLY_WITHHELD
    assert json.loads(attempt_of(planted.granted)["response_excerpt"])["target"] == "***"
    assert f"points to {planted.origin}, but" in attempt_of(planted.moved)["error_message"]


def excerpt_for(visitor, delivery_id):
    return visitor.get(f"/api/v1/tenants/acme/deliveries/{delivery_id}/attempts").json["data"][0]["response_excerpt"]


def test_a_reply_to_a_template_is_shown_unless_it_could_repeat_it(site):
    engine, reader = site.engine, with_key(site, KeyScope.READ)
    endpoint_id, delivery_id = engine.add_endpoint(template='{"key": "marker-template"}'), engine.publish()
    engine.run(Outcome(ErrorCode.HTTP_STATUS, "Refused.", 404, "channel_not_found"))
    assert excerpt_for(reader, delivery_id) == "channel_not_found"
    engine.clock.now += MINUTE
    engine.do(editing.update_endpoint, endpoint_id, template=None)
    assert excerpt_for(reader, delivery_id) == REPLY_WITHHELD


def test_a_new_view_that_checks_nothing_gets_the_safe_forms_and_cannot_search(make_web_app):
    site = Site(make_web_app(app_name="Extended"))
    site.engine.add_endpoint(url="https://chat.example/marker-path", template='"marker-template"')

    def careless(request):
        query = select(Endpoint.url, Endpoint.template)
        with request.store.read() as tx:
            found = tx.execute(query.where(Endpoint.url.contains("marker")) if request.GET else query).one()
        return Response(json=list(found))

    with Configurator(site.app.registry) as config:
        config.add_route("careless", "/careless")
        config.add_view(careless, route_name="careless", permission="view")
    admin, viewer = site.operator(), site.operator("viewer", read_only=True)
    assert admin.get("/careless").json == ["https://chat.example/marker-path", '"marker-template"']
    assert viewer.get("/careless").json == ["https://chat.example", "***"]
    viewer.get("/careless?search", status=500)
