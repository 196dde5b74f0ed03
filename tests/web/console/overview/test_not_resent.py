"""Missed deliveries stay on the overview until they are sent, pruned or dismissed."""

import pytest

from tests.support.engine import OK, fault
from tests.support.web.console import on_both_databases, press, stats, words
from webhooks_admin.db.models import AuditEntry
from webhooks_admin.endpoints import lifecycle
from webhooks_admin.queue import backlog_changes
from webhooks_admin.recovery import bulk_redelivery, redelivery
from webhooks_admin.retention import pruning

pytestmark = on_both_databases


def miss_three(engine, tenant="acme"):
    """Make three missed deliveries for an endpoint that is healthy again.

    A failed test message and a delivery that was cancelled by hand do not count as missed.
    """
    endpoint_id = engine.add_endpoint(tenant)
    engine.send_test(endpoint_id)
    engine.fail_many(2, tenant)
    engine.do(redelivery.cancel, engine.publish(tenant))
    engine.do(lifecycle.disable, endpoint_id)
    engine.publish(tenant)
    engine.do(lifecycle.enable, endpoint_id)
    engine.publish(tenant)
    engine.run(OK)
    return endpoint_id


@pytest.fixture
def counts(overview):
    return lambda: [cell.text for cell in overview().html.select("#not-resent [data-label=Deliveries]")]


def test_they_are_listed_until_they_are_redelivered(engine, overview, counts):
    endpoint_id = miss_three(engine)
    assert words(overview(), ".banner h2") == "Sending works, but 1 endpoint has missed deliveries"
    assert counts() == ["3"]

    form = press(overview(), "Redeliver")
    assert form.request.path == f"/endpoints/{endpoint_id}/redeliver"
    form.forms["form"].submit(status=303)
    assert len(engine.run(OK)) == 3

    assert words(overview(), ".banner h2") == "All is well"


def test_a_dismissal_covers_one_endpoint_and_only_what_it_has_missed_so_far(engine, overview, counts, monkeypatch):
    monkeypatch.setattr(backlog_changes, "CHUNK", 2)
    first, _ = miss_three(engine), miss_three(engine, "globex")
    before = engine.statuses()

    press(press(overview(), "Dismiss"), "Dismiss")

    assert (counts(), engine.statuses()) == (["3"], before)
    assert "globex" in words(overview(), "#not-resent")
    [entry] = engine.rows(AuditEntry, AuditEntry.action == "missed_deliveries.dismissed")
    assert (entry.actor, entry.endpoint_id) == ("admin", first)
    engine.fail_many(1)
    assert counts() == ["1", "3"]
    press(press(overview(), "Dismiss all"), "Dismiss")
    assert counts() == []


def test_dismissed_ones_can_be_redelivered_and_are_listed_if_they_are_missed_again(engine, overview, counts, clock):
    selection = bulk_redelivery.Selection(clock.now, include_cancelled=True)
    endpoint_id = miss_three(engine)
    press(press(overview(), "Dismiss"), "Dismiss")

    engine.do(bulk_redelivery.start, endpoint_id, selection)
    engine.run(fault("blocked"))

    assert counts() == ["3"]


def test_pruned_ones_are_neither_listed_nor_counted_as_ready_to_redeliver(site, engine, clock):
    endpoint_id = miss_three(engine)
    clock.advance(days=31)
    pruning.prune(site.store)
    admin = site.operator()
    assert words(admin.get("/"), "#not-resent") == ""

    engine.do(lifecycle.disable, endpoint_id)
    engine.publish()

    page = admin.get(f"/endpoints/{endpoint_id}")
    assert stats(page)["Missed"] == "1"
    assert "1 delivery so far can be resent" in words(page, ".steps")


def test_those_of_a_deleted_endpoint_make_room_for_others(engine, counts, monkeypatch):
    monkeypatch.setattr("webhooks_admin.reports.attention.MOST_NOT_RESENT", 1)
    engine.do(lifecycle.delete, miss_three(engine))
    assert counts() == []

    miss_three(engine, "globex")

    assert counts() == ["3"]
