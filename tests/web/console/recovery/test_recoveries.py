"""Tests the console's pages for recovering many endpoints at once."""

import pytest

from tests.support.engine import OK, fault, ids, reply
from tests.support.web.console import fill, listed, marked, on_both_databases, press, stats, words
from webhooks_admin.db.models import Recovery, Redelivery
from webhooks_admin.endpoints import editing, lifecycle
from webhooks_admin.installation import workers
from webhooks_admin.recovery import bulk_redelivery, scope


@pytest.fixture
def outage(site, engine):
    """Provide endpoint ids by tenant: two disabled for failures, one disabled by hand, and one with a retry waiting."""
    names = ("a", "b", "manual", "retrying")
    endpoints = {name: engine.add_endpoint(name, "http://127.0.0.1/") for name in names}
    for tenant in ("a", "b"):
        engine.fail_many(5, tenant)
    engine.do(lifecycle.disable, endpoints["manual"])
    engine.publish("manual")
    engine.publish("retrying")
    engine.run(fault("timeout"))
    site.do(workers.beat, "a worker", 0)
    return endpoints


@on_both_databases
def test_the_preview_counts_what_the_progress_then_shows_in_total_and_by_endpoint(engine, admin, outage):
    engine.do(editing.update_endpoint, outage["a"], rate_limit_per_minute=1)
    page = press(admin.get("/redeliveries"), "Redeliver failed since…")
    assert stats(page) == {
        "Endpoints": "3",
        "To be enabled": "2",
        "Left alone": "1",
        "To be queued": "10",
        "To be retried now": "1",
        "Skipped, pruned": "0",
        "Will take": "4 min 8 s",
    }

    path = press(page, "Recover 3 endpoints").request.path
    engine.run(OK)

    sending = admin.get(path)
    assert stats(sending) == {
        "Queued": "10",
        "Skipped, pruned": "0",
        "Arrived": "7",
        "Under way": "4",
        "Missed again": "0",
        "Endpoints": "3",
        "Enabled": "2",
        "Left alone": "1",
        "Retried": "1",
    }
    assert (len(listed(sending, "rdl")), sending.html.select_one("#recovery")["data-live"]) == (3, "2")
    unsettled = press(sending, "Under way or missed again")
    assert words(unsettled, "tbody") == "Under way http://127.0.0.1/ a Throttled 5 1 4 0"
    engine.run_for(OK, minutes=5)
    done = admin.get(path)
    assert "Everything has been resent" in words(done, ".banner")
    assert (done.html.select_one("#recovery")["data-live"], words(done, ".head button")) == ("", "")


def test_a_tenants_page_offers_a_recovery_of_that_tenant_alone(engine, admin, outage):
    page = press(admin.get("/endpoints?tenant=a"), "Redeliver failed since…")
    press(press(page, "Last hour"), "Recover 1 endpoint")
    assert {claim.target.tenant for claim in engine.run(OK)} == {"a"}


def test_error_codes_narrow_the_preview_its_presets_the_recovery_and_its_repeat(engine, admin, outage):
    page = fill(admin.get("/recoveries/new"), "selection", 200, error_codes=["timeout", "tls"])

    cancelled = press(press(press(page, "Last 7 days"), "Recover 1 endpoint"), "Cancel")
    engine.run(OK)
    press(press(admin.get(cancelled.request.path), "Recover the rest"), "Recover 1 endpoint")

    assert [recovery.error_codes for recovery in engine.rows(Recovery)] == [["timeout", "tls"]] * 2
    assert {claim.target.tenant for claim in engine.run(OK)} == {"retrying"}


def test_bad_input_is_marked_and_starts_nothing(engine, admin, outage):
    for asked, cause in [
        ({"since": ""}, "is required"),
        ({"since": "2999-01-01"}, "in the future"),
        ({"until": "2d"}, "before it starts"),
        ({"tenant": "acne"}, "no tenant 'acne'"),
        ({"error_codes": "503"}, "'503' is not one of"),
    ]:
        fields = {"since": "1d", **asked}
        for page in (
            admin.get("/recoveries/new", fields, status=422),
            admin.post("/recoveries/new", {**fields, "csrf_token": admin.csrf_token}, status=422),
        ):
            assert (cause in words(page, ".error"), "form" in page.forms) == (True, False)
            assert list(marked(page)) == [name for name in asked if name != "error_codes"]
    assert engine.rows(Recovery) == []


def test_a_preview_with_nothing_to_do_offers_nothing_and_a_capped_one_says_so(engine, admin, outage, monkeypatch):
    assert admin.get("/recoveries/new?since=3d&until=2d").html.select("#form button[disabled]")
    monkeypatch.setattr(scope, "WINDOW", 1)
    monkeypatch.setattr(scope, "MOST_PREVIEWED", 2)
    page = admin.get("/recoveries/new")
    assert (stats(page)["Endpoints"], words(page, "#form button")) == ("2+", "Recover at least 2 endpoints")


def test_a_second_tab_is_told_of_the_running_recovery_and_queues_nothing_twice(engine, admin, outage):
    press(admin.get("/recoveries/new"), "Recover 3 endpoints")
    second_tab = admin.get("/recoveries/new")
    assert "A recovery is running" in words(second_tab, ".banner")
    press(second_tab, "Recover 3 endpoints")
    sent = ids(engine.run(OK))
    assert len(sent) == len(set(sent)) == 11


def test_cancel_takes_back_what_waits_and_a_late_one_changes_nothing(engine, admin, outage):
    engine.do(lifecycle.pause, outage["a"])
    path = press(admin.get("/recoveries/new?since=1h&tenant=a"), "Recover 1 endpoint").request.path
    engine.run(OK)
    assert "Paused" in words(admin.get(path), "tbody")
    assert "Taking back" in words(press(admin.get(path), "Cancel"), ".banner")
    engine.run(OK)
    assert (words(admin.get(path), ".banner h2"), stats(admin.get(path))["Taken back"]) == ("Cancelled", "5")

    running = press(admin.get("/recoveries/new?since=1h&tenant=b"), "Recover 1 endpoint")
    engine.run(OK)
    late = press(running, "Cancel")
    assert "nothing was cancelled" in words(late, ".notice")
    assert "Everything has been resent" in words(late, ".banner")


def test_it_does_not_claim_success_for_what_failed_again_or_was_cancelled_for_one_endpoint(engine, admin, outage):
    failing = press(admin.get("/recoveries/new?since=1h&tenant=a"), "Recover 1 endpoint").request.path
    engine.run(reply(410))
    assert words(admin.get(failing), ".banner h2") == "5 deliveries did not arrive this time either"

    engine.do(lifecycle.pause, outage["b"])
    cut_short = press(admin.get("/recoveries/new?since=1h&tenant=b"), "Recover 1 endpoint").request.path
    engine.run(OK)
    engine.do(bulk_redelivery.cancel, engine.rows(Redelivery, Redelivery.tenant == "b")[0].id)
    assert words(admin.get(cut_short), ".banner h2") == "Not everything has been resent"


def test_recoveries_are_listed_and_found_by_operators_and_a_customer_sees_only_its_run(site, engine, admin, outage):
    path = press(admin.get("/recoveries/new?since=1h&tenant=a"), "Recover 1 endpoint").request.path
    recovery_id, customer = path.rpartition("/")[2], site.customer("a")
    engine.run(OK)

    assert listed(admin.get("/redeliveries"), "rcv") == listed(admin.get("/recoveries"), "rcv") == [recovery_id]
    assert admin.get("/search", {"q": f'"recovery_id": "{recovery_id}"'}).location.endswith(path)
    own = customer.get("/portal/redeliveries")
    assert "rcv_" not in own.text + customer.get(f"/portal/redeliveries/{listed(own, 'rdl')[0]}").text
    customer.get("/portal/search", {"q": recovery_id}, status=200)
    customer.get(f"/portal{path}", status=404)


@pytest.mark.parametrize("others_succeed_again", [False, True])
def test_the_overview_offers_a_recovery_that_leaves_out_nothing_of_correlated_failures(
    site, engine, admin, clock, others_succeed_again
):
    tenants = [f"tenant-{number}" for number in range(5)]
    backlogged, *_ = map(engine.add_endpoint, [*tenants, "earlier"])
    engine.fail_many(1, "earlier")
    clock.advance(hours=2)
    engine.do(lifecycle.pause, backlogged)
    missed = engine.publish_many(5, tenants[0])
    clock.advance(hours=30)
    engine.do(lifecycle.resume, backlogged)
    missed += [one for tenant in tenants[1:] for one in engine.fail_many(5, tenant)]
    if others_succeed_again:
        engine.add_endpoints(["fine"] * 6)
        engine.publish_many(1, "fine")
        engine.run(OK)
    site.do(workers.beat, "a worker", 0)

    overview = admin.get("/")
    assert ("fail together" in words(overview, ".banner h2")) != others_succeed_again
    preview = overview.goto(overview.html.select_one(".banner .button")["href"])

    assert words(fill(preview, "selection", 200), "#selection [aria-current]") == "Start of this outage"
    press(preview, "Recover 5 endpoints")
    assert sorted(ids(engine.run(OK))) == sorted(missed)
    assert not admin.get("/").html.select(".banner .button")
