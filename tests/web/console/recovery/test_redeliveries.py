"""Has everything been resent?"""

from tests.support.console import fill, listed, marked, on_both_databases, press, stats, words
from tests.support.engine import OK, fault, ids
from webhooks_admin.services.endpoints import editing
from webhooks_admin.services.maintenance import retention
from webhooks_admin.storage.models import Redelivery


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
    assert "Everything has been resent" in words(done, ".banner")
    assert stats(done) == {"Queued": "7", "Skipped, pruned": "0", "Arrived": "7", "Under way": "0", "Missed again": "0"}
    assert listed(preview(admin, endpoint_id), "rdl") == listed(admin.get("/redeliveries"), "rdl") != []


def test_the_preview_counts_pruned_payloads_and_the_time_at_the_rate_limit(site, engine, clock):
    endpoint_id = engine.add_endpoint()
    engine.fail_many(1)
    clock.advance(days=31)
    engine.fail_many(3)
    retention.prune(site.store)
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
