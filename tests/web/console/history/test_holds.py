"""Tests how the delivery's page and the endpoint's page explain why a delivery or a test message is held."""

import pytest

from tests.support.engine import OK, reply
from tests.support.web.console import press, words
from webhooks_admin.endpoints import editing, lifecycle
from webhooks_admin.incidents import freezes
from webhooks_admin.incidents.selector import Selector
from webhooks_admin.installation import workers
from webhooks_admin.queue import backlog_changes
from webhooks_admin.queue.gate import HoldReason
from webhooks_admin.reports import diagnosis


def paused(engine, endpoint_id):
    engine.do(lifecycle.pause, endpoint_id)


def frozen(engine, endpoint_id):
    with engine.store.write() as tx:
        freezes.freeze(tx, Selector("acme"))


def cancelling(engine, endpoint_id):
    engine.publish_many(3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backlog_changes, "CHUNK", 1)
        engine.do(lifecycle.disable, endpoint_id, lifecycle.DisabledReason.FAILURES)
        engine.do(lifecycle.enable, endpoint_id)


def ordering(engine, endpoint_id):
    engine.publish_keyed("abc")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backlog_changes, "CHUNK", 1)
        engine.do(editing.update_endpoint, endpoint_id, ordered=True)


def breaker(engine, endpoint_id):
    for _ in range(2):
        engine.publish()
        engine.run(reply(500))
        engine.clock.advance(minutes=5 if not engine.endpoint(endpoint_id).breaker_opened_at else 0.25)


def retry_after(engine, endpoint_id):
    engine.publish()
    engine.run(reply(429, retry_after=900))


def rate_limit(engine, endpoint_id):
    engine.do(editing.update_endpoint, endpoint_id, rate_limit_per_minute=1)
    engine.publish()
    engine.run(OK)


def consumer(engine, endpoint_id):
    """Nothing has to happen, because a pull endpoint's deliveries always wait for its consumer."""


# For each hold: a function that causes it, and the words expected on the delivery's and the endpoint's pages.
HOLDS = {
    HoldReason.PAUSED: (paused, "because the endpoint is paused", "go out when it is resumed"),
    HoldReason.FROZEN: (frozen, "because sending is frozen", "go out when the freeze is lifted"),
    HoldReason.CANCELLING: (cancelling, "while the endpoint's old backlog is cancelled", "go out when that is done"),
    HoldReason.ORDERING: (
        ordering,
        "while the endpoint's backlog is put in order",
        "are sorted into ordering groups",
    ),
    HoldReason.BREAKER: (breaker, "circuit breaker is open", "The next probe goes in 45 s , at 2026-11-07 12:06:00"),
    HoldReason.RETRY_AFTER: (retry_after, "the receiver asked for a delay", "held until 2026-11-07 12:15:00"),
    HoldReason.RATE_LIMIT: (rate_limit, "for the endpoint's rate limit", "At 1 a minute"),
    HoldReason.CONSUMER: (consumer, "for the endpoint's consumer", "fail if nobody pulls them within 7 d"),
}


@pytest.mark.parametrize("reason", HoldReason)
def test_every_reason_to_hold_is_explained_on_both_pages(site, engine, admin, reason):
    bring_about, cause, explanation = HOLDS[reason]
    endpoint_id = engine.add_endpoint(url="", kind="pull") if reason is HoldReason.CONSUMER else engine.add_endpoint()
    bring_about(engine, endpoint_id)
    delivery_id = engine.publish()
    site.do(workers.beat, "worker", 0)
    assert site.do(diagnosis.why_waiting, engine.endpoint(endpoint_id)).reason == reason

    delivery, endpoint = admin.get(f"/deliveries/{delivery_id}"), admin.get(f"/endpoints/{endpoint_id}")

    assert cause in words(delivery, "div.banner h2")
    assert explanation in words(delivery, "div.banner")
    assert explanation in words(endpoint, "div.banner")


def test_a_retry_that_is_not_due_yet_tells_of_the_next_probe_too(site, engine, admin):
    breaker(engine, engine.add_endpoint())
    retried = next(claim.delivery_id for _, claim in engine.sent if claim.number == 2)

    said = words(admin.get(f"/deliveries/{retried}"), "div.banner")

    assert said.startswith("It waits for a retry")
    assert "The next probe goes in 45 s" in said


@pytest.mark.parametrize(
    ("bring_about", "before", "after"),
    [
        (breaker, "A test is sent even now.", "The test is on its way"),
        (paused, "A test waits because the endpoint is paused", "The test waits until the endpoint is resumed"),
        (retry_after, "asked for a delay, until 2026-11-07 12:15", "a delay It is held until 2026-11-07 12:15"),
    ],
)
def test_a_test_is_promised_only_if_it_will_go(site, engine, admin, bring_about, before, after):
    endpoint_id = engine.add_endpoint()
    bring_about(engine, endpoint_id)
    engine.do(lifecycle.disable, endpoint_id)
    site.do(workers.beat, "worker", 0)

    page = admin.get(f"/endpoints/{endpoint_id}")

    assert before in words(page, ".steps")
    assert after in words(press(page, "Test now"), "#test-result")
    assert len(engine.run(OK)) == ("on its way" in after)


def test_without_a_worker_nobody_is_told_that_a_test_is_on_its_way(site, engine, admin):
    endpoint_id = engine.add_endpoint()
    engine.do(lifecycle.disable, endpoint_id)
    customer = site.customer()

    operators = press(admin.get(f"/endpoints/{endpoint_id}"), "Test now")
    customers = press(customer.get(customer.home.replace("new", endpoint_id)), "Test now")

    assert "A test waits because no worker is running" in words(operators, ".steps")
    assert words(operators, "#test-result").startswith("The test waits because no worker is running")
    for page in (customers, press(customers, "Follow it")):
        assert "Sending is temporarily interrupted" in words(page)
        assert "worker" not in words(page)
