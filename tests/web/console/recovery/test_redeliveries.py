"""Tests the pages that preview and start a redelivery run, and report whether everything has been resent."""

import pytest

from tests.support.engine import OK, fault, ids, reply
from tests.support.web.console import fill, listed, marked, on_both_databases, press, stats, words
from webhooks_admin.db.models import Redelivery
from webhooks_admin.endpoints import editing, lifecycle
from webhooks_admin.installation import workers
from webhooks_admin.recovery import selection
from webhooks_admin.retention import pruning


def preview(admin, endpoint_id, **query):
    return admin.get(f"/endpoints/{endpoint_id}/redeliver", query)


@on_both_databases
def test_the_outage_preset_takes_this_outage_and_no_earlier_one(engine, admin, clock):
    endpoint_id = engine.add_endpoint()
    engine.fail_many(1)
    clock.advance(days=3)
    engine.publish()
    engine.run(OK)
    clock.advance(hours=1)
    missed = engine.fail_many(5) + engine.publish_many(2)

    page = preview(admin, endpoint_id)
    assert words(page, "#selection a").startswith("Start of this outage")
    assert words(page, "#selection [aria-current]") == "Start of this outage"
    assert page.html.select("#form button[disabled]")
    assert stats(press(page, "Last 7 days"))["To be queued"] == "8"
    assert stats(fill(page, "selection", 200, include_cancelled=False))["To be queued"] == "5"

    run = press(press(page, "Enable"), "Redeliver 7 deliveries")

    assert sorted(ids(engine.run(OK))) == sorted(missed)
    done = admin.get(run.request.path)
    assert "This period leaves out 1 missed delivery" in words(done, ".banner")
    assert stats(done) == {"Queued": "7", "Skipped, pruned": "0", "Arrived": "7", "Under way": "0", "Missed again": "0"}
    assert listed(preview(admin, endpoint_id), "rdl") == listed(admin.get("/redeliveries"), "rdl") != []


def test_the_preview_counts_pruned_payloads_and_the_time_at_the_rate_limit(site, engine, clock):
    endpoint_id = engine.add_endpoint()
    engine.fail_many(1)
    clock.advance(days=31)
    engine.fail_many(3)
    pruning.prune(site.store)
    engine.do(editing.update_endpoint, endpoint_id, rate_limit_per_minute=1)
    admin = site.operator()

    page = preview(admin, endpoint_id, since="40d")
    assert stats(page).items() > {"To be queued": "3", "Skipped, pruned": "1"}.items()
    assert stats(page)["Will take"].startswith(("2 min", "3 min"))

    run = press(page, "Redeliver 3 deliveries").request.path
    engine.run_for(OK, minutes=5)
    assert "1 delivery could not be" in words(admin.get(run), ".banner")


def test_what_is_started_is_what_was_previewed_however_long_one_waits(engine, admin, clock):
    endpoint_id = engine.add_endpoint()
    engine.fail_many(2)
    page = preview(admin, endpoint_id, since="1h")
    clock.advance(hours=2)

    press(page, "Redeliver 2 deliveries")

    assert len(engine.run(OK)) == 2


def test_a_bad_period_is_marked_and_offers_nothing_to_start(engine, admin):
    endpoint_id = engine.add_endpoint()

    for query, field in (({"since": "whenever"}, "since"), ({"since": "1h", "until": "2h"}, "until")):
        page = admin.get(f"/endpoints/{endpoint_id}/redeliver", query, status=422)
        assert list(marked(page)) == [field]
        assert page.forms["selection"][field].value == query[field]
        assert "form" not in page.forms


@on_both_databases
def test_a_run_tells_what_is_under_way_and_what_was_missed_again(engine, admin):
    endpoint_id = engine.add_endpoint()
    engine.fail_many(3)
    run = press(preview(admin, endpoint_id), "Redeliver 3 deliveries").request.path
    first, second, third = engine.claim() + engine.claim()
    engine.finish([first], OK)
    engine.finish([second], fault("blocked"))

    assert stats(admin.get(run)).items() > {"Arrived": "1", "Under way": "1", "Missed again": "1"}.items()
    engine.finish([third], OK)
    assert "1 delivery did not arrive this time either" in words(admin.get(run), ".banner")
    assert listed(press(admin.get(run), "failed"), "dlv") == [second.delivery_id]


def test_a_stopped_run_keeps_its_count_and_offers_the_rest_of_its_period(engine, admin, clock):
    endpoint_id = engine.add_endpoint()
    engine.fail_many(3)
    clock.advance(hours=2)
    engine.fail_many(1)
    running = press(preview(admin, endpoint_id, since="3h", until="1h"), "Redeliver 3 deliveries")
    engine.chunk = 1
    engine.take(engine.queue.pop())

    stopped = press(running, "Stop")

    assert [(run.status, run.queued) for run in engine.rows(Redelivery)] == [("stopped", 1)]
    assert stats(press(stopped, "Redeliver the rest"))["To be queued"] == "2"


def test_enabling_comes_back_to_the_range_that_was_typed(engine, admin):
    endpoint_id = engine.add_endpoint()
    engine.fail_many(5)
    typed = fill(preview(admin, endpoint_id), "selection", 200, since="2026-11-07 09:00+02:00", include_cancelled=False)

    enabled = press(typed, "Enable")

    assert enabled.forms["selection"].submit_fields() == typed.forms["selection"].submit_fields()
    assert "created from 2026-11-07 07:00:00 UTC until now" in words(enabled, "#form")
    press(enabled, "Redeliver 5 deliveries")


def test_a_button_comes_back_only_to_a_page_of_ours(engine, admin):
    endpoint_id = engine.add_endpoint()
    answer = admin.post(f"/endpoints/{endpoint_id}/resume?next=//example.com", {"csrf_token": admin.csrf_token})
    assert answer.location == f"http://localhost/endpoints/{endpoint_id}"


def test_a_preview_says_when_it_stopped_counting(engine, admin, monkeypatch):
    endpoint_id = engine.add_endpoint()
    engine.fail_many(3)
    monkeypatch.setattr(selection, "MOST_COUNTED", 2)
    page = preview(admin, endpoint_id)
    assert (stats(page)["To be queued"], "stopped early" in words(page, "#form")) == ("2+", True)
    press(page, "Redeliver at least 2 deliveries")
    assert len(engine.run(OK)) == 3


def buttons(page):
    return words(page, ".head button").split()


def test_a_run_can_be_cancelled_while_anything_of_it_waits(engine, admin):
    endpoint_id = engine.add_endpoint()
    engine.fail_many(3)
    engine.do(lifecycle.pause, endpoint_id)
    running = press(preview(admin, endpoint_id), "Redeliver 3 deliveries")
    assert buttons(running) == ["Stop", "Cancel"]
    engine.run()
    queued, second_tab = admin.get(running.request.path), admin.get(running.request.path)
    assert buttons(queued) == ["Cancel"]
    assert "there was nothing to stop" in words(press(running, "Stop"), ".notice")

    cancelled = press(queued, "Cancel")

    assert (stats(cancelled)["Taken back"], buttons(cancelled), engine.statuses()) == ("3", [], {"failed": 3})
    assert "nothing was cancelled" in words(press(second_tab, "Cancel"), ".notice")
    assert stats(press(cancelled, "Redeliver the rest"))["To be queued"] == "3"


def test_a_cancel_that_comes_late_leaves_a_run_that_went_well_as_it_is(engine, admin):
    endpoint_id = engine.add_endpoint()
    engine.fail_many(2)
    running = press(preview(admin, endpoint_id), "Redeliver 2 deliveries")
    engine.run(OK)
    assert "Everything has been resent" in words(press(running, "Cancel"), ".banner")


def test_a_run_says_that_it_waits_for_a_worker_a_pause_or_the_rate_limit(site, engine, admin):
    endpoint_id = engine.add_endpoint()
    engine.fail_many(4)
    engine.do(editing.update_endpoint, endpoint_id, rate_limit_per_minute=1)
    engine.do(lifecycle.pause, endpoint_id)
    page = press(preview(admin, endpoint_id), "Redeliver 4 deliveries")
    assert "no worker is running" in words(page, ".banner")
    site.do(workers.beat, "a worker", 0)
    engine.run()

    paused = admin.get(page.request.path)
    assert words(paused, ".banner h2") == "4 deliveries wait because the endpoint is paused"
    assert press(paused, "Resume").request.path == page.request.path
    engine.run()
    throttled = words(admin.get(page.request.path), ".banner")
    assert "3 deliveries wait for the endpoint's rate limit That will take about 2 min" in throttled


def test_a_run_that_an_open_breaker_holds_offers_to_close_it(engine, admin):
    endpoint_id = engine.add_endpoint()
    missed = engine.fail_many(3) + engine.publish_many(1)
    engine.run_for(reply(503), minutes=25)
    page = preview(admin, endpoint_id)
    assert "Its circuit breaker is open" in words(page, ".banner")
    run = press(page, "Redeliver 3 deliveries").request.path
    engine.run(reply(503))
    assert "circuit breaker is open" in words(admin.get(run), ".banner h2")

    assert press(admin.get(run), "Close the breaker and send now").request.path == run

    assert sorted(ids(engine.run(OK))) == missed


@pytest.mark.parametrize("area", ["", "/portal"])
def test_a_replay_sends_a_new_endpoint_the_earlier_messages_and_successes_if_asked(site, engine, area):
    visitor = site.customer() if area else site.operator()
    earlier = [site.publish().id for _ in range(2)]
    endpoint = visitor.get(f"{area}/endpoints/{engine.add_endpoint()}")
    form = press(endpoint, "Replay messages")

    run = press(form, "Replay 2 messages").request.path

    assert [claim.message_id for claim in engine.run(OK)] == earlier
    assert (words(visitor.get(run), "h1"), stats(visitor.get(run))["Arrived"]) == ("Replay Finished", "2")
    assert fill(form, "selection", 200).html.select("#form button[disabled]")
    press(fill(form, "selection", 200, include_succeeded=True), "Replay 2 messages")
    assert [claim.message_id for claim in engine.run(OK)] == earlier


def test_a_replay_counts_apart_what_the_endpoint_no_longer_subscribes_to(site, engine, admin):
    endpoint_id = engine.add_endpoint(event_types=["invoice.*"])
    engine.fail_many(2)
    site.publish(event_type="order.shipped")
    assert "No longer wanted" not in stats(admin.get(f"/endpoints/{endpoint_id}/replay"))
    engine.do(editing.update_endpoint, endpoint_id, event_types=["order.*"])

    page = admin.get(f"/endpoints/{endpoint_id}/replay")

    assert stats(page).items() > {"To be queued": "3", "No longer wanted": "2"}.items()
    press(page, "Replay 3 messages")
    assert len(engine.run(OK)) == 3


@pytest.mark.parametrize("area", ["", "/portal"])
def test_a_test_comes_back_to_the_range_that_was_typed_and_shows_its_result(site, engine, area):
    endpoint_id, visitor = engine.add_endpoint(), site.customer() if area else site.operator()
    engine.fail_many(5)
    typed = fill(
        visitor.get(f"{area}/endpoints/{endpoint_id}/redeliver"), "selection", 200, since="2h", include_cancelled=False
    )

    waiting = press(typed, "Test now")
    assert waiting.html.select_one("#receiver")["data-live"] == "2"
    engine.run(reply(500))
    failed = visitor.get(waiting.request.url)
    assert words(failed, "#test-result h2").startswith("The test failed")
    again = press(failed, "Test now")
    engine.run(OK)

    passed = visitor.get(again.request.url)
    assert words(passed, "#test-result h2").startswith("The test succeeded")
    assert passed.forms["selection"].submit_fields() == typed.forms["selection"].submit_fields()
