"""Is it us or them?"""

import pytest

from tests.support.console import listed, on_both_databases, press, stats, words
from tests.support.engine import OK, fault, reply
from webhooks_admin.services.endpoints import lifecycle
from webhooks_admin.services.reports import workers


@pytest.fixture
def overview(site, admin):
    """As it looks while a worker is alive."""

    def look():
        site.do(workers.beat, "worker", 0)
        return admin.get("/")

    return look


def test_an_empty_installation_shows_how_to_send_the_first_webhook(site, overview):
    assert "curl http://localhost/api/v1/tenants/acme/messages" in words(overview())
    site.publish()
    assert "Send your first webhook" not in overview()


def test_every_list_of_an_empty_installation_says_that_it_is_empty(admin):
    for name in ("tenants", "endpoints", "messages", "deliveries", "attempts", "redeliveries", "keys", "event-types"):
        assert " yet" in words(admin.get(f"/{name}"), ".empty")


def test_it_is_us_once_the_last_worker_falls_silent(engine, admin, overview, clock):
    engine.add_endpoint()
    engine.publish_many(3)
    assert words(overview(), ".banner h2") == "All is well"
    clock.advance(30)

    page = admin.get("/")

    assert "no worker is running" in words(page, ".banner h2")
    assert stats(page) == {"Workers alive": "0", "Oldest due delivery": "30 s", "Backlog": "3", "Success rate": "–"}


@on_both_databases
def test_it_may_be_us_when_deliveries_are_late_unless_their_endpoint_is_paused(engine, overview, clock):
    endpoint_id = engine.add_endpoint()
    engine.publish()
    clock.advance(minutes=3)

    assert "deliveries are late" in words(overview(), ".banner h2")
    engine.do(lifecycle.pause, endpoint_id)
    assert words(overview(), ".banner h2") == "Sending works, but 1 endpoint needs attention"


def test_a_backlog_behind_a_rate_limit_is_not_blamed_on_us(engine, overview):
    engine.add_endpoint(rate_limit_per_minute=2)
    engine.publish_many(20)
    engine.run_for(minutes=3)

    assert "Sending works" in words(overview(), ".banner h2")
    assert "Its rate limit holds back a backlog" in words(overview(), "tbody")


def test_our_own_faults_are_owned_up_to(engine, overview):
    engine.add_endpoint()
    engine.publish()
    engine.run(fault("unexpected"))

    assert "attempts failed on our side" in words(overview(), ".banner h2")
    assert len(listed(press(overview(), "unexpected"), "att")) == 1


@on_both_databases
def test_troubled_endpoints_are_listed_with_their_cause_and_since_when(engine, overview, clock):
    made = {}
    for tenant, answer in (("gone", reply(410)), ("well", OK), ("failing", fault("tls"))):
        made[tenant] = engine.add_endpoint(tenant)
        engine.publish(tenant)
        engine.run(answer)
    clock.advance(20)

    page = overview()

    assert listed(page, "ep") == [made["gone"], made["failing"]]
    assert "The receiver answered 410 Gone 20 s ago" in words(page, "tbody")
    assert "TLS failed 20 s ago" in words(page, "tbody")


@on_both_databases
def test_the_chart_counts_a_day_or_a_week(engine, overview, clock):
    engine.add_endpoint()
    engine.fail_many(2)
    clock.advance(days=2)
    engine.publish_many(3)
    engine.run(OK)

    assert words(overview(), ".legend") == "3 succeeded 0 failed"
    week = press(overview(), "7 days")
    assert (words(week, ".legend"), stats(week)["Success rate"]) == ("3 succeeded 2 failed", "60%")
