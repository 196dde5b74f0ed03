"""Tests filters and templates in the endpoint form, and how message and delivery pages show their effects."""

import json

import pytest

from tests.support.event_types import save_event_type
from tests.support.web.console import fill, marked, on_both_databases, words
from webhooks_admin.db.models import AuditEntry
from webhooks_admin.endpoints import editing
from webhooks_admin.protocol.outcomes import ErrorCode, Outcome
from webhooks_admin.shaping.template_presets import STARTING_POINTS

EU = '{"region": "eu"}'
GREETING = '{"text": {{ ("Hello " ~ payload.name) | tojson }}}'


def preview(page, button="try", status=200, **values):
    form = page.forms["form"]
    for name, value in values.items():
        form[name].force_value(value)
    return form.submit("preview", value=button, status=status)


def body(page):
    return page.html.select_one("[aria-label=Body]").text


def samples(page):
    return [option["value"] for option in page.html.select("#sample option")]


def test_both_are_saved_and_survive_another_edit(admin, engine):
    page = fill(admin.get("/endpoints/new"), tenant="acme", url="http://127.0.0.1/", filter=EU, template=GREETING)
    assert 'Filter {"region":"eu"} Template 1 line' in words(page.follow())
    endpoint_id = page.location.rpartition("/")[2]
    engine.do(editing.update_endpoint, endpoint_id, template="[1,\r\n2]")
    fill(admin.get(f"/endpoints/{endpoint_id}/edit"), description="New")
    assert (engine.endpoint(endpoint_id).filter, engine.endpoint(endpoint_id).template) == (
        '{"region":"eu"}',
        "[1,\r\n2]",
    )
    fill(admin.get(f"/endpoints/{endpoint_id}/edit"), filter="", template="")
    assert (engine.endpoint(endpoint_id).filter, engine.endpoint(endpoint_id).template) == (None, None)


def test_the_faults_of_both_are_marked_whichever_button_is_pressed(admin, site):
    site.publish()
    wrong = {"tenant": "acme", "filter": '{"a": {"$gteq": 1}}', "template": "{\n{{ }}"}
    tried = preview(admin.get("/endpoints/new"), status=422, **wrong)
    assert marked(tried) == marked(fill(tried, status=422, url="http://127.0.0.1/"))
    assert "'$gteq' is not one of" in marked(tried)["filter"]
    assert "syntax error in line 2" in marked(tried)["template"]
    assert "Correct the marked fields" in words(tried, "#trial")


@on_both_databases
@pytest.mark.parametrize("area", ["", "/portal"])
def test_trying_shows_the_match_and_the_body_and_leaves_no_trace(site, engine, area):
    visitor = site.customer() if area else site.operator()
    eu, us = (site.publish(payload=json.dumps({"region": each, "name": "<b>Zoë"}).encode()) for each in ("eu", "us"))
    endpoint_id = engine.add_endpoint()
    page = visitor.get(f"{area}/endpoints/{endpoint_id}/edit").maybe_follow()
    before = site.everything_stored("audit_entries")
    assert samples(page) == [us.id, eu.id]
    assert not page.html.select("#form details[open]")

    page = preview(page, filter=EU, template=GREETING, description="Typed")
    assert words(page, "#trial .banner") == "It would not be sent It does not match the filter."
    page = preview(page, sample=eu.id)
    assert words(page, "details[open] #trial .banner") == "It would be sent It matches the filter."
    assert json.loads(body(page)) == {"text": "Hello <b>Zoë"}
    assert "does not subscribe to invoice.paid" in words(preview(page, event_types="order.*"), "#trial")
    assert (site.everything_stored("audit_entries"), engine.queue) == (before, [])
    looks = [entry.detail for entry in engine.rows(AuditEntry) if entry.action == "payload.viewed"]
    assert looks == ([] if area else [us.id, eu.id])

    fill(page, event_types="")
    assert (engine.endpoint(endpoint_id).description, engine.endpoint(endpoint_id).template) == ("Typed", GREETING)


def test_trying_explains_a_failure_and_heeds_a_stored_content_type(admin, site, engine):
    site.publish(payload=b'{"name": "<b>"}')
    endpoint_id = engine.add_endpoint(headers={"Content-Type": "text/x-private"}, template="Hi {{ payload.name }}")
    page = preview(admin.get(f"/endpoints/{endpoint_id}/edit"))
    assert (words(page, "#trial .banner h2"), body(page), "x-private" in page) == ("It would be sent", "Hi <b>", False)
    page = preview(page, headers="")
    assert "Its delivery would fail There is no filter. The template makes a body that is not JSON" in words(page)
    assert body(page) == "Hi <b>"


def test_a_save_after_trying_still_notices_somebody_elses_change(admin, engine):
    endpoint_id = engine.add_endpoint()
    page = admin.get(f"/endpoints/{endpoint_id}/edit")
    engine.do(editing.update_endpoint, endpoint_id, description="Theirs")
    page = preview(page)
    assert "There is no recent message" in words(page, "#trial")
    fill(page, status=409)


def test_a_customer_can_try_neither_another_tenants_message_nor_a_hidden_example(site):
    theirs = site.publish("globex", payload=b'"private"')
    site.do(save_event_type, "hidden", "", b'"private"')
    site.do(save_event_type, "shown", "Described.", b'"public"')
    page = site.customer().get("/portal/endpoints/new?tenant=globex").maybe_follow()
    assert samples(page) == ["example:shown"]
    assert '"public"' in words(preview(page), "#trial")
    for sample in (theirs.id, "example:hidden", "example:", "msg_\0"):
        tried = preview(page, sample=sample)
        assert ("is not available" in words(tried, "#trial"), "private&" in tried) == (True, False)
        assert not tried.html.select("#trial pre")


def test_an_operator_gets_the_messages_of_the_tenant_that_is_typed(admin, site):
    message = site.publish("globex")
    assert samples(admin.get("/endpoints/new")) == [""]
    page = preview(admin.get("/endpoints/new"), tenant=" globex ")
    assert (samples(page), words(page, "#trial .banner h2")) == ([message.id], "It would be sent")


def test_a_starting_point_fills_in_the_template_and_its_content_type(admin, site):
    site.publish()
    page = preview(admin.get("/endpoints/new?tenant=acme"), "start", headers="X-Team: a", template="1")
    assert ("Choose a starting point" in words(page), page.forms["form"]["template"].value) == (True, "1")
    for name, point in reversed(STARTING_POINTS.items()):
        page = preview(page, "start", starting_point=name)
        form, own = page.forms["form"], [f"Content-Type: {point.content_type}"] * bool(point.content_type)
        assert (form["template"].value, form["headers"].value.splitlines()) == (point.template, ["X-Team: a", *own])
        assert words(page, "#trial .banner h2") == "It would be sent"
        assert ("Add ?wait=true to the URL" in words(page, "#starting-point-help")) == (name == "discord")


def test_a_messages_page_blames_the_filter_only_as_far_as_it_knows(admin, site, engine):
    endpoint_id = engine.add_endpoint(filter=EU, event_types=["invoice.*"])
    missed, unsubscribed = site.publish(payload=b'{"region": "us"}'), site.publish("acme", "order.paid", EU.encode())

    def reason(message):
        return words(admin.get(f"/messages/{message.id}"), "tbody td:last-child")

    engine.do(editing.update_endpoint, endpoint_id, description="New", filter=EU)
    assert reason(missed) == 'It did not match the filter. {"region":"eu"}'
    assert reason(unsubscribed).startswith("It does not subscribe")
    hedged = "It did not match the filter or the event types that the endpoint had at the time."
    engine.do(editing.update_endpoint, endpoint_id, event_types=[])
    assert reason(unsubscribed).startswith(hedged)
    engine.do(editing.update_endpoint, endpoint_id, filter=None)
    assert reason(missed).startswith(hedged)


def test_a_deliverys_page_shows_the_body_and_says_when_it_may_have_been_another(site, engine):
    customer, endpoint_id = site.customer(), engine.add_endpoint(template=GREETING)
    path = f"/portal/deliveries/{site.publish(payload=b'{}').deliveries[0].id}"

    def page():
        return customer.get(path).maybe_follow()

    engine.run(Outcome(ErrorCode.TEMPLATE, "The template does too much."))
    assert json.loads(body(page())) == {"text": "Hello "}
    assert ("The template does too much." in words(page()), "after the last attempt" in words(page())) == (True, False)
    engine.do(editing.update_endpoint, endpoint_id, template="{{ payload.a.b }}")
    assert "does not have, in line 1. The template was changed at" in words(page(), "#body")
    engine.do(editing.update_endpoint, endpoint_id, template=None)
    assert "The template was removed at" in words(page(), "#body")
