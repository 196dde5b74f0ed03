"""Tests that the pages of a delivery and a message still tell what happened after something else has changed."""

import pytest

from tests.support.engine import fault, reply
from tests.support.web.console import on_both_databases, words
from webhooks_admin.db.store import SYSTEM
from webhooks_admin.endpoints import editing, lifecycle
from webhooks_admin.incidents import retractions
from webhooks_admin.incidents.selector import Selector
from webhooks_admin.protocol.outcomes import AFTER_A_REDIRECT, ErrorCode, Outcome
from webhooks_admin.recovery import redelivery
from webhooks_admin.retention import pruning
from webhooks_admin.retention.payload_erasure import erase_payload
from webhooks_admin.values.times import EPOCH

XML = {"template": "<n>{{ payload.n }}</n>", "headers": {"Content-Type": "application/xml"}}


def erase(engine, delivery_id):
    erase_payload(engine.store, SYSTEM, None, engine.delivery(delivery_id).message_id)


@on_both_databases
def test_an_erased_payload_is_told_from_a_pruned_one_and_neither_had_an_empty_reply(site, engine, clock):
    engine.add_endpoint()
    erased, pruned = engine.publish_many(2)
    engine.run()
    erase(engine, erased)
    clock.advance(days=31)
    pruning.prune(site.store)
    admin = site.operator()

    for delivery_id, so, not_so in ((erased, "erased", "pruned"), (pruned, "pruned", "erased")):
        told = words(admin.get(f"/deliveries/{delivery_id}"))
        assert f"any reply was {so} with the payload" in told
        assert (not_so in told, "empty reply" in told) == (False, False)
        assert f"payload has been {so}" in words(admin.get(f"/messages/{engine.delivery(delivery_id).message_id}"))


def test_only_a_delivery_that_the_erasure_cancelled_gives_that_as_the_reason(engine, admin, clock):
    engine.add_endpoints(["acme"] * 3)
    in_flight, waiting, cancelled_before = engine.publish_many(1)
    engine.do(redelivery.cancel, cancelled_before)
    claims = {claim.delivery_id: claim for claim in engine.claim()}
    engine.finish([claims[waiting]], reply(500))
    clock.advance(seconds=1)
    erase(engine, waiting)
    engine.finish([claims[in_flight]], reply(500))

    reasons = [words(admin.get(f"/deliveries/{one}"), ".banner h2") for one in (in_flight, waiting, cancelled_before)]

    assert [reason.partition("because ")[2] for reason in reasons] == [
        *["its payload was erased"] * 2,
        "someone asked for that",
    ]


def test_a_reply_that_is_hidden_from_a_customer_is_not_called_empty(site, engine):
    engine.add_endpoint()
    delivery_id = engine.publish()
    engine.run()
    site.do(retractions.retract, Selector("acme"), EPOCH, None)

    told = words(site.customer().get(f"/portal/deliveries/{delivery_id}"), ".timeline")

    assert ("any reply is hidden" in told, "empty reply" in told) == (True, False)


def test_deleting_an_endpoint_makes_up_no_template_error(engine, admin):
    endpoint_id, delivery_id = engine.add_endpoint(**XML), engine.publish()
    engine.run()
    before = words(admin.get(f"/deliveries/{delivery_id}"), "#body")

    engine.do(lifecycle.delete, endpoint_id)

    assert words(admin.get(f"/deliveries/{delivery_id}"), "#body") == before
    assert before.endswith("</n>")


def test_a_template_error_that_an_edit_brought_about_is_not_laid_on_an_earlier_attempt(engine, admin):
    endpoint_id, delivery_id = engine.add_endpoint(**XML), engine.publish()
    engine.run()

    engine.do(editing.update_endpoint, endpoint_id, headers={})

    assert "did not happen to the last attempt" in words(admin.get(f"/deliveries/{delivery_id}"), "#body")


@pytest.mark.parametrize("code", ["template", "signing", "oauth", "blocked", "cannot_pin", "unresolved", "proxy"])
def test_an_attempt_that_sent_nothing_shows_no_request(engine, admin, clock, code):
    endpoint_id, delivery_id = engine.add_endpoint(**XML), engine.publish()
    engine.run(fault(code))
    clock.advance(seconds=1)
    engine.do(editing.update_endpoint, endpoint_id, template="<m/>")

    told = words(admin.get(f"/deliveries/{delivery_id}"))

    assert ("POST http" in told, "may have sent" in told, "The template was changed" in told) == (False, False, True)


def test_an_attempt_that_was_blocked_after_a_redirect_shows_its_first_request(engine, admin):
    engine.add_endpoint()
    delivery_id = engine.publish()
    engine.run(Outcome(ErrorCode.BLOCKED, f"It is blocked. {AFTER_A_REDIRECT} to http://10.0.0.1/"))

    assert "POST http://127.0.0.1/hook" in words(admin.get(f"/deliveries/{delivery_id}"), ".timeline")


@pytest.mark.parametrize("change", [{"event_types": ["order.*"]}, {"event_types": ["order.*"], "filter": None}])
def test_a_message_that_a_filter_left_out_does_not_blame_event_types_that_were_set_later(site, engine, admin, change):
    endpoint_id = engine.add_endpoint(filter=b'{"region": "eu"}')
    earlier = site.publish()
    assert "It did not match the filter." in words(admin.get(f"/messages/{earlier.id}"), "tbody")

    engine.do(editing.update_endpoint, endpoint_id, **change)

    assert "The endpoint has changed since" in words(admin.get(f"/messages/{earlier.id}"), "tbody")
    assert "does not subscribe" in words(admin.get(f"/messages/{site.publish().id}"), "tbody")
