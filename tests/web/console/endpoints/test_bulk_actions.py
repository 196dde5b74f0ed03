"""Tests pausing, resuming, enabling and disabling several endpoints from the list."""

import pytest

from tests.support.web.console import on_both_databases, press, words
from webhooks_admin.access import audit
from webhooks_admin.db.models import Endpoint
from webhooks_admin.endpoints import lifecycle
from webhooks_admin.errors import Unavailable


def switch(page, name, *ids):
    """Tick the given endpoints, or "All on this page" if none is given, and press the action's button."""
    form = page.forms["several"]
    whole_page, *rows = form.fields["ids"]
    whole_page.checked = not ids
    for box in rows:
        box.checked = box._value in ids
    return form.submit("switch", value=name).maybe_follow()


def those(engine, condition):
    return [endpoint.id for endpoint in engine.rows(Endpoint, condition)]


PAUSED, DISABLED = Endpoint.paused_at.is_not(None), Endpoint.disabled_at.is_not(None)


@on_both_databases
def test_the_ticked_ones_are_paused_and_resumed_and_the_list_keeps_its_filters(engine, admin):
    first, _, third, other = map(engine.add_endpoint, ["acme", "acme", "acme", "other"])
    engine.do(lifecycle.pause, other)

    page = switch(admin.get("/endpoints?tenant=acme"), "pause", first, third)

    assert (words(page, ".notice"), page.request.path_qs) == ("2 endpoints were paused.", "/endpoints?tenant=acme")
    assert those(engine, PAUSED) == [first, third, other]
    assert words(switch(page, "resume"), ".notice") == "2 endpoints were resumed. 1 endpoint was not paused."
    assert those(engine, PAUSED) == [other]


def test_disabling_asks_first_and_enabling_leaves_those_that_are_on_as_they_are(engine, admin):
    off, failing = engine.add_endpoints(["acme", "failing"])
    engine.fail_many(2, "failing")
    engine.publish()

    question = switch(admin.get("/endpoints"), "disable", off)
    assert (words(question, "h1"), those(engine, DISABLED)) == ("Disable 1 endpoint?", [])
    page = press(question, "Disable endpoints")
    assert (those(engine, DISABLED), engine.statuses()["cancelled"]) == ([off], 1)

    assert "is not resent" in words(switch(page, "enable"), ".notice")
    assert (those(engine, DISABLED), engine.endpoint(failing).consecutive_failures) == ([], 2)


def test_a_list_that_is_out_of_date_says_what_became_of_each(engine, admin):
    _, paused, deleted = (engine.add_endpoint() for _ in range(3))
    page = admin.get("/endpoints")
    engine.do(lifecycle.pause, paused)
    engine.do(lifecycle.delete, deleted)
    told = words(switch(page, "pause"), ".notice")
    assert told == "1 endpoint was paused. 1 endpoint was paused already. 1 endpoint was not found."


def test_with_nothing_ticked_nothing_is_changed(engine, admin):
    engine.add_endpoint()
    assert "Nothing was changed" in words(switch(admin.get("/endpoints"), "pause", "none"), ".notice")
    assert those(engine, PAUSED) == []


def test_each_endpoint_is_changed_in_a_transaction_of_its_own(engine, admin, monkeypatch):
    older, newer = engine.add_endpoints(["acme"] * 2)
    record = audit.record

    def fail_for_the_older(tx, *arguments, endpoint):
        if endpoint.id == older:
            raise Unavailable("The connection broke.")
        record(tx, *arguments, endpoint=endpoint)

    monkeypatch.setattr(audit, "record", fail_for_the_older)
    fields = {"csrf_token": admin.csrf_token, "switch": "pause", "ids": f"{newer} {older}"}
    admin.post("/endpoints/switch", fields, status=503)
    assert those(engine, PAUSED) == [newer]


@pytest.mark.parametrize("name", ["pause", "disable"])
def test_a_customer_changes_and_sees_only_its_own(site, engine, name):
    own, foreign = engine.add_endpoints(["acme", "other"])
    customer = site.customer()
    fields = {"csrf_token": customer.csrf_token, "switch": name, "ids": f"{own} {foreign}"}
    assert foreign not in customer.post("/portal/endpoints/switch", fields).maybe_follow()
    customer.post("/portal/endpoints/switch", {**fields, "confirmed": "true"}, status=303)
    assert those(engine, PAUSED | DISABLED) == [own]
