"""Every payload and reply holds a marker, and a support operator finds none on any route.

The routes come from the application's own table, so a new page or export is walked without a change here.
"""

import csv
import re
from types import SimpleNamespace

import pytest
from pyramid.config import Configurator
from pyramid.response import Response
from sqlalchemy import select

from tests.support.network.receiver import respond
from tests.support.web.console import Site, on_both_databases, words
from tests.web.test_secrets_stay_hidden import paths_of
from tests.web.test_who_may import served
from webhooks_admin.access import operators
from webhooks_admin.db.jobs import Kind
from webhooks_admin.db.models import Attempt, AuditEntry, Delivery, Endpoint, Message, Payload, Redelivery
from webhooks_admin.db.store import SYSTEM
from webhooks_admin.incidents import retractions
from webhooks_admin.incidents.selector import Selector
from webhooks_admin.protocol.outcomes import Outcome
from webhooks_admin.publishing import publisher
from webhooks_admin.recovery import bulk_redelivery, recoveries
from webhooks_admin.recovery.scope import Scope
from webhooks_admin.retention.payload_erasure import erase_payload
from webhooks_admin.settings.admission import Role
from webhooks_admin.values.times import EPOCH

pytest_plugins = ["tests.support.network.wire"]

MARKER = re.compile(r"marker.(payload|retracted|test|reply|location|token|filter|error)", re.IGNORECASE)
PAYLOAD = b'{"card": "marker-payload", "kind": "marker-filter", "field": "marker_error"}'


@pytest.fixture
def backend():
    return "sqlite"


@pytest.fixture
def site(make_web_app):
    return Site(make_web_app(public_catalogue=True))


@pytest.fixture
def planted(site, receiver, make_wire, clock):
    """Messages that went to receivers in every kind of trouble, and the jobs that an incident leaves behind."""
    engine, furniture = site.engine, site.furnish()
    wire = make_wire(total_timeout=site.store.settings.total_timeout.seconds)

    def url(name, status, body="marker-reply", headers=None):
        return receiver.script(f"/{name}", respond(status, body, headers))

    oauth = {"token_url": url("token", 400, '{"error": "marker-token"}'), "client_id": "shop", "client_secret": "s"}
    kinds = {
        "accepting": {"url": url("accepting", 200), "filter": '{"kind": "marker-filter"}'},
        "unmatched": {"url": url("unmatched", 200), "filter": '{"kind": {"$neq": "marker-filter"}}'},
        "failing": {"url": url("failing", 500), "ordered": True},
        "gone": {"url": url("gone", 410)},
        "moved": {"url": url("moved", 301, headers={"Location": "http://marker-location.invalid/"})},
        "refused": {"url": url("refused", 200), "oauth": oauth},
        "templated": {"url": url("templated", 400), "template": '{"text": {{ payload.card | tojson }}}'},
        "broken": {"url": url("broken", 200), "template": "{{ payload[payload.field].missing }}"},
    }
    ids = {name: engine.add_endpoint(**fields) for name, fields in kinds.items()}
    engine.add_endpoint("_system", url("pager", 500))
    message = site.publish(payload=PAYLOAD)
    site.publish(event_type="wrong.one", payload=b'{"card": "marker-retracted"}')
    test = engine.do(publisher.send_test, ids["failing"], payload=b'"marker-test"')
    engine.run(lambda claim: wire.run(wire.attempt(claim)))
    clock.advance(1)
    retraction = site.do(retractions.retract, Selector("acme", "wrong.one"), EPOCH, None)
    site.run_jobs(Kind.RETRACT)
    engine.do(bulk_redelivery.start, ids["broken"], bulk_redelivery.Selection(EPOCH))
    recovery = site.do(recoveries.start, Scope(EPOCH, None, "acme"))
    site.run_jobs(Kind.RECOVER)

    everything = {kind: [row_id] for kind, row_id in vars(furniture).items()}
    models = {"endpoints": Endpoint, "messages": Message, "deliveries": Delivery, "attempts": Attempt}
    for kind, model in {**models, "redeliveries": Redelivery}.items():
        everything[kind] = [row.id for row in engine.rows(model)]
    everything["retractions"].append(retraction.id)
    everything["recoveries"].append(recovery.id)
    return SimpleNamespace(**ids, everything=everything, message=message, test=test.deliveries[0].id)


def walk(site, visitor, planted):
    """Call every route of the application with every id, and return the answers by route."""
    answers, token = {}, visitor.csrf_token
    query = f"?tenant=acme&name=invoice.paid&test={planted.test}&q={planted.message.id}"
    for (method, name), route in served(site.app).items():
        paths = {path for path in paths_of(route, planted.everything) if not path.startswith("/portal/")}
        if method == "GET":
            if "{id}" not in route.pattern or name in ("endpoint", "retraction_sent", "retraction_sent_csv"):
                paths |= {path + query for path in paths}
            answers[method, name] = [visitor.get(path, status="*") for path in sorted(paths)]
        elif visitor.operator.read_only and name != "logout":
            # These fields ask the endpoint form for a preview of the message.
            form = {"csrf_token": token, "preview": "try", "tenant": "acme", "sample": planted.message.id}
            answers[method, name] = [visitor.post(path, form, status="*") for path in sorted(paths)[:1]]
    assert [key for key, each in answers.items() if any(answer.status_code >= 500 for answer in each)] == []
    return answers


def markers(answers):
    """Return the routes that show each marker."""
    found = {}
    for (_, name), each in answers.items():
        for answer in each:
            for marker in MARKER.findall(f"{answer.headerlist} {answer.body.decode(errors='replace')}"):
                found.setdefault(marker.lower(), set()).add(name)
    return found


def opened(answers):
    return {
        name for (method, name), each in answers.items() if method == "GET" and 200 in [a.status_code for a in each]
    }


def looks(site):
    return [
        (row.actor, row.tenant, row.detail) for row in site.engine.rows(AuditEntry) if row.action == "payload.viewed"
    ]


def test_no_route_shows_support_a_payload_or_a_reply_that_a_viewer_finds(site, planted):
    as_support = walk(site, site.operator("sam", support=True), planted)
    assert markers(as_support) == {}
    assert looks(site) == []

    as_viewer = walk(site, site.operator("vic", read_only=True), planted)
    found = markers(as_viewer)
    assert found.keys() == {"payload", "retracted", "test", "reply", "location", "token", "filter", "error"}
    assert found["reply"] >= {"delivery", "deliveries", "deliveries_csv", "attempts", "attempts_csv", "retraction_sent"}
    assert opened(as_viewer) - opened(as_support) == {"message_payload"}
    # A new route that shows a payload must record the look, and be added to the test of looks below.
    assert found["payload"] | found["retracted"] | found["test"] == {"message", "delivery", "message_payload"}


def test_searching_and_filtering_answer_a_right_guess_like_a_wrong_one(site, planted):
    site.store.clock.advance(hours=30)  # so that no "… ago" on a page changes between two guesses
    support = site.operator("sam", support=True)
    for path in ("/search", "/endpoints", "/messages", "/deliveries", "/attempts", "/audit", "/tenants"):
        fields = {field["name"] for field in support.get(path).html.select("form:not([method]) input[type=text]")}
        for field in fields | {"q"}:
            shown = {
                words(support.get(path, {field: guess}, status=(200, 422))).replace(guess, "…")
                for guess in ("marker-payload", "marker-reply", "marker-filter", "marker-absent")
            }
            assert len(shown) == 1, (path, field)


@on_both_databases
def test_support_is_told_what_is_hidden_and_still_learns_why_a_delivery_failed(site, planted):
    support = site.operator("sam", support=True)
    [delivery] = [each for each in planted.message.deliveries if each.endpoint_id == planted.gone]

    page = words(support.get(f"/deliveries/{delivery.id}"))

    assert all(said in page for said in ("410", "any reply is hidden", "The payload is hidden from support access"))
    assert not any(said in page for said in ("pruned", "empty reply"))
    assert "Filter Hidden from support access" in words(support.get(f"/endpoints/{planted.accepting}"))
    assert "You have support access" in words(support.get(f"/messages/{planted.message.id}/payload", status=403))
    exported = support.get("/attempts.csv", {"endpoint_id": planted.moved}).body.decode("utf-8-sig")
    row = next(csv.DictReader(exported.splitlines()))
    assert (row["status_code"], row["response_excerpt"]) == ("301", "")
    assert row["error_message"].startswith("The receiver answered with a redirect.")


def test_a_change_of_role_applies_to_the_next_request(site):
    path, visitor = f"/messages/{site.publish(payload=PAYLOAD).id}", site.operator("sam", read_only=True)
    for role, sees in ((Role.SUPPORT, False), (Role.READ_ONLY, True)):
        site.do(operators.set_role, "sam", role)
        assert ("marker-payload" in visitor.get(path)) == sees


def test_a_new_view_that_checks_nothing_shows_support_no_payload_or_reply(make_web_app):
    site = Site(make_web_app(app_name="Extended"))
    site.engine.add_endpoint()
    site.publish(payload=PAYLOAD)
    site.engine.run(Outcome(status_code=200, excerpt="marker-reply"))

    def careless(request):
        column = {"payload": Payload.content, "message": Message.payload, "reply": Attempt.response_excerpt}
        with request.store.read() as tx:
            return Response(repr(tx.execute(select(column[request.query("what")])).scalars().all()))

    with Configurator(site.app.registry) as config:
        config.add_route("careless", "/careless")
        config.add_view(careless, route_name="careless", permission="view")
    viewer, support = site.operator("vic", read_only=True), site.operator("sam", support=True)
    for what in ("payload", "message"):
        assert "marker-payload" in viewer.get("/careless", {"what": what})
        assert "marker-payload" not in support.get("/careless", {"what": what}, status=500)
    assert [one.get("/careless?what=reply").text for one in (viewer, support)] == ["['***']"] * 2


@on_both_databases
def test_each_way_to_look_at_a_payload_is_recorded_once_however_often_the_page_refreshes(site, clock):
    endpoint_id, message = site.engine.add_endpoint(), site.publish(payload=PAYLOAD)
    admin = site.operator()

    def preview():
        form = admin.get(f"/endpoints/{endpoint_id}/edit").forms["form"]
        form["sample"] = message.id
        return form.submit("preview", value="try")

    ways = [
        lambda: admin.get(f"/messages/{message.id}"),
        lambda: admin.get(f"/messages/{message.id}/payload"),
        lambda: admin.get(f"/deliveries/{message.deliveries[0].id}"),
        preview,
    ]
    for count, look in enumerate(ways, 1):
        for _ in range(2):
            assert "marker-payload" in look()
        assert looks(site) == [("admin", "acme", message.id)] * count
        clock.advance(minutes=11)


def test_a_look_is_recorded_for_each_operator_and_message_but_not_for_a_customer_or_an_erased_payload(site):
    first, second, erased = (site.publish() for _ in range(3))
    erase_payload(site.store, SYSTEM, None, erased.id)
    admin, viewer = site.operator(), site.operator("vic", read_only=True)
    for visitor, message in ((admin, first), (admin, second), (viewer, first), (admin, erased)):
        visitor.get(f"/messages/{message.id}")
    site.customer().get(f"/portal/messages/{first.id}")

    assert looks(site) == [("admin", "acme", first.id), ("admin", "acme", second.id), ("vic", "acme", first.id)]
