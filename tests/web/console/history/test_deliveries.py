"""Tests how a delivery's page explains why the webhook has or has not arrived."""

from tests.support.engine import OK, fault, reply
from tests.support.web.console import listed, on_both_databases, press, words
from webhooks_admin.endpoints import editing, lifecycle
from webhooks_admin.installation import workers
from webhooks_admin.protocol.outcomes import ErrorCode
from webhooks_admin.retention import pruning


def verdict(admin, delivery_id):
    return words(admin.get(f"/deliveries/{delivery_id}"), "div.banner")


def test_a_waiting_delivery_says_why_at_each_step(site, engine, admin):
    endpoint_id, delivery_id = engine.add_endpoint(), engine.publish()
    assert "no worker is running" in verdict(admin, delivery_id)
    site.do(workers.beat, "worker", 0)
    assert "waits for a worker to send it" in verdict(admin, delivery_id)
    claims = engine.claim()
    assert "Attempt 1 is being made" in verdict(admin, delivery_id)
    engine.finish(claims, reply(500, retry_after=600))
    assert "waits for a retry: HTTP 500 Internal Server Error Attempt 2 of 8 is due in 10 min" in verdict(
        admin, delivery_id
    )
    engine.do(lifecycle.pause, endpoint_id)
    assert "the endpoint is paused" in verdict(admin, delivery_id)
    engine.do(lifecycle.disable, endpoint_id)
    assert "cancelled, because the endpoint was disabled" in verdict(admin, delivery_id)


@on_both_databases
def test_a_throttled_delivery_knows_its_place_in_the_line(site, engine, admin):
    engine.add_endpoint(rate_limit_per_minute=10)
    last = engine.publish_many(11)[-1]
    engine.run(OK)
    site.do(workers.beat, "worker", 0)

    assert "with 9 deliveries ahead of it, it will be sent in about 1 min" in verdict(admin, last)


def test_a_delivery_held_by_anothers_retry_after_says_until_when(engine, admin):
    engine.add_endpoint()
    engine.publish()
    engine.run(reply(429, retry_after=300))

    assert "held until 2026-11-07 12:05" in verdict(admin, engine.publish())


def test_every_error_code_has_an_explanation_of_its_own(make_site):
    site = make_site(max_attempts=1, disable_after=0)
    admin, verdicts = site.operator(), set()
    site.engine.add_endpoint()

    for code in ErrorCode:
        delivery_id = site.engine.publish()
        site.engine.run(reply(502) if code == "http_status" else fault(code))
        verdicts.add(verdict(admin, delivery_id))

    assert len(verdicts) == len(ErrorCode)
    assert all(text.startswith("It did not arrive: ") and "None" not in text for text in verdicts)


@on_both_databases
def test_the_timeline_keeps_earlier_series_after_a_redelivery(engine, admin):
    engine.add_endpoint()
    path = f"/deliveries/{engine.publish()}"
    engine.run(reply(500))
    press(press(admin.get(path), "Cancel delivery"), "Cancel delivery")
    press(admin.get(path), "Redeliver")
    engine.run(OK)

    page = admin.get(path)

    steps = [step.text for step in page.html.select(".timeline strong")]
    assert steps == ["HTTP 200 OK", "Redelivered", "Cancelled", "HTTP 500 Internal Server Error", "Published"]
    assert words(page, ".timeline [aria-label=Reply]") == "reply 200 reply 500"


def test_a_button_pressed_in_two_tabs_explains_itself_and_leads_back(engine, admin):
    engine.add_endpoint()
    [delivery_id] = engine.fail_many(1)
    stale = admin.get(f"/deliveries/{delivery_id}")
    press(admin.get(f"/deliveries/{delivery_id}"), "Redeliver")

    refusal = press(stale, "Redeliver", status=409)

    assert "is still pending" in words(refusal)
    assert delivery_id in words(press(refusal, "Back to the delivery"))
    assert engine.delivery(delivery_id).series == 2


def test_a_pruned_delivery_says_why_it_cannot_be_redelivered(site, engine, clock):
    engine.add_endpoint()
    [delivery_id] = engine.fail_many(1)
    clock.advance(days=31)
    pruning.prune(site.store)
    admin = site.operator()

    assert "its payload has been pruned" in verdict(admin, delivery_id)
    assert "pruned" in admin.get(f"/messages/{engine.delivery(delivery_id).message_id}/payload", status=409)


@on_both_databases
def test_a_message_says_why_each_other_endpoint_did_not_get_it(site, engine, admin):
    def add(name, **fields):
        return engine.add_endpoint(url=f"http://127.0.0.1/{name}", **fields)

    add("served")
    add("orders", event_types=["order.*"])
    changed = add("changed", event_types=["order.*"])
    engine.do(lifecycle.delete, add("deleted"))
    engine.add_endpoint("globex")
    message = site.publish()
    add("later")
    engine.do(editing.update_endpoint, changed, event_types=[])

    page = admin.get(f"/messages/{message.id}")

    assert listed(page, "dlv") == [message.deliveries[0].id]
    assert len(listed(page, "ep")) == 5
    for reason in (
        "orders It does not subscribe",
        "changed It did not subscribe",
        "deleted It had been deleted",
        "later It was added later",
    ):
        assert reason in words(page, "tbody")
    assert "The tenant Acme has no endpoints" in words(admin.get(f"/messages/{site.publish('Acme').id}"))


def test_redelivering_a_message_counts_what_could_not_be_queued(site, engine, admin):
    engine.add_endpoint()
    engine.do(lifecycle.disable, engine.add_endpoint())
    message = site.publish()
    engine.run(OK)

    page = press(press(admin.get(f"/messages/{message.id}"), "Redeliver to all"), "Redeliver to all")

    assert words(page, ".notice").startswith("1 delivery is queued again. 1 could not be")
    assert len(engine.run(OK)) == 1


def test_the_timeline_says_when_and_why_it_was_cancelled(engine, admin, clock):
    endpoint_id, waiting = engine.add_endpoint(), engine.publish()
    clock.advance(minutes=7)
    engine.do(lifecycle.disable, endpoint_id)
    never_waiting = engine.publish()

    def timeline(delivery_id):
        return words(admin.get(f"/deliveries/{delivery_id}"), ".timeline")

    cancel = "Cancelled Because the endpoint was disabled"
    assert timeline(waiting) == f"{cancel} 2026-11-07 12:07:00 Published 2026-11-07 12:00:00"
    assert timeline(never_waiting) == f"{cancel} Published 2026-11-07 12:07:00"
    engine.do(lifecycle.enable, endpoint_id)
    press(admin.get(f"/deliveries/{waiting}"), "Redeliver")
    assert f"Series 2 begins 2026-11-07 12:07:00 {cancel} 2026-11-07 12:07:00 Published" in timeline(waiting)


def test_raising_max_attempts_does_not_change_why_an_earlier_delivery_failed(make_site):
    engine = make_site(max_attempts=1).engine
    engine.add_endpoint()
    used_up = engine.publish()
    engine.run(reply(500))
    [blocked] = engine.fail_many(1)

    admin = make_site(max_attempts=8).operator()

    assert "given up after 1 attempt: either that was the limit at the time" in verdict(admin, used_up)
    assert "not retried" not in verdict(admin, used_up)
    assert "This kind of failure is not retried" in verdict(admin, blocked)
