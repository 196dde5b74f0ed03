"""Tests the overview's banners, which say whether a problem lies with this service or with the receivers."""

import socket

import pytest

from tests.support.engine import OK, fault, reply
from tests.support.fixtures import or_skip
from tests.support.servers import Redis
from tests.support.waiting import wait_for
from tests.support.web.console import listed, on_both_databases, press, stats, words
from webhooks_admin.endpoints import editing, lifecycle
from webhooks_admin.incidents import freezes
from webhooks_admin.installation import workers
from webhooks_admin.protocol.outcomes import SENDING_SIDE_ERRORS
from webhooks_admin.publishing import publisher
from webhooks_admin.reports import attention
from webhooks_admin.signing.schemes import schemes
from webhooks_admin.tasks import probe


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
    assert words(page, ".banner pre").endswith("/huey_consumer webhooks_admin.worker.huey")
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


@pytest.mark.parametrize("code", sorted(SENDING_SIDE_ERRORS))
def test_our_own_faults_are_owned_up_to(engine, overview, code):
    engine.add_endpoint()
    engine.publish()
    engine.run(fault(code))

    assert "attempts failed on the sending side" in words(overview(), ".banner h2")
    assert len(listed(press(overview(), code), "att")) == 1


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


def verdict_of(site, admin):
    site.do(workers.beat, "worker", 0)
    return words(admin.get("/"), ".banner h2")


def test_it_is_us_while_redis_is_read_only_or_down(make_site):
    with or_skip(Redis) as redis:
        site = make_site(queue_url=redis.new_database())
        admin = site.operator()
        site.do(freezes.lift, site.furnish().freezes)
        assert verdict_of(site, admin).startswith("Sending works")

        redis.command("CONFIG", "SET", "min-replicas-to-write", 1)
        assert verdict_of(site, admin) == "Problem in this service: the queue cannot be used"
        redis.command("CONFIG", "SET", "min-replicas-to-write", 0)
        wait_for(lambda: verdict_of(site, admin).startswith("Sending works"), "the queue is seen to be back")
    assert verdict_of(site, admin) == "Problem in this service: the queue cannot be used"


def test_the_page_does_not_sit_out_a_silent_queue(make_site, monkeypatch):
    monkeypatch.setattr(probe, "_PATIENCE", 0.01)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        site = make_site(queue_url=f"redis://127.0.0.1:{silent.getsockname()[1]}")
        admin = site.operator()

        assert verdict_of(site, admin) == "Possible problem in this service: the queue is slow to answer"
        wait_for(lambda: "the queue cannot be used" in verdict_of(site, admin), "the call's deadline has passed")


@on_both_databases
def test_it_may_be_us_when_unrelated_endpoints_begin_to_fail_together(engine, overview, clock, monkeypatch):
    for number in range(8):
        engine.add_endpoint(f"tenant-{number}", f"http://127.0.0.{number + 1}/")
        engine.publish(f"tenant-{number}")
        engine.run(fault("unresolved"))
        assert ("Possible problem in this service" in words(overview(), ".banner h2")) == (number >= 4)
        clock.advance(5)

    said = words(overview(), "div.banner")
    assert said.startswith("Possible problem in this service: 8 endpoints began to fail together That began 40 s ago")
    assert "Host not found . They are on 8 hosts" in said
    monkeypatch.setattr(attention, "MOST_IN_A_FAILURE_GROUP", 6)
    assert "6+ endpoints began to fail together That began 40 s ago" in words(overview(), "div.banner")

    engine.add_endpoints(["well"] * 9)
    engine.publish_many(1, "well")
    engine.run(OK)
    assert words(overview(), ".banner h2") == "Sending works, but 8 endpoints need attention"


def test_a_worker_with_other_settings_or_schemes_is_named(overview, make_store, monkeypatch):
    with monkeypatch.context() as patch, make_store(max_attempts=3).write() as tx:
        patch.delitem(schemes(), "stripe")
        workers.beat(tx, "another", 0)

    page = overview()

    assert words(page, ".banner h2") == "Problem in this service: 1 process has other settings than the installation"
    assert f"on {socket.gethostname()} : max_attempts is 3 (the installation has 8); signing schemes" in words(page)


def test_a_first_message_that_went_nowhere_is_not_called_well(site, engine, overview):
    endpoint_id = engine.add_endpoint("globex", event_types=["order.*"])
    engine.do(publisher.send_test, endpoint_id, "order.placed")
    assert "/tenants/globex/messages" in words(overview(), ".steps")

    site.publish("acme")
    assert "the tenant acme , which has no endpoint. The tenant globex has one" in words(overview(), "div.banner")
    assert press(overview(), "Add endpoint").forms["form"]["tenant"].value == "acme"
    site.publish("globex")
    assert "had no endpoint that wanted invoice.paid" in words(overview(), "div.banner")
    site.publish("globex", "order.placed")
    site.publish("acme")
    assert words(overview(), ".banner h2") == "All is well"


@on_both_databases
def test_endpoints_that_cannot_sign_are_listed_before_those_turned_off_by_hand(engine, overview):
    off, unsigned, _, _, deleted = (
        engine.add_endpoint(**fields)
        for fields in ({}, {"signing": "rfc9421"}, {"signing": "rfc9421", "key_id": "k"}, {"signing": "svix"}, {})
    )
    for endpoint_id in (off, deleted):
        engine.do(lifecycle.disable, endpoint_id)
    engine.do(lifecycle.delete, deleted)

    assert listed(overview(), "ep") == [unsigned, off]
    assert "2 endpoints need attention" in words(overview(), ".banner h2")
    engine.do(editing.update_endpoint, unsigned, key_id="k")
    assert listed(overview(), "ep") == [off]
