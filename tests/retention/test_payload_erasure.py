import pytest

from tests.support.engine import OK, Engine, database_work, fault, ids, reply
from tests.support.erasing import traces
from webhooks_admin.db.models import AuditEntry, Delivery
from webhooks_admin.db.store import SYSTEM
from webhooks_admin.errors import Conflict
from webhooks_admin.protocol.outcomes import ErrorCode, Outcome
from webhooks_admin.recovery import redelivery
from webhooks_admin.retention import payload_erasure

PAYLOAD = b'{"name": "a private matter"}'
QUOTING = Outcome(ErrorCode.HTTP_STATUS, "Refused.", 500, excerpt="no such user: a private matter")


@pytest.fixture
def engine(store):
    return Engine(store)


def erase(engine, delivery_id):
    payload_erasure.erase_payload(engine.store, SYSTEM, None, engine.delivery(delivery_id).message_id)


def test_the_payload_and_its_excerpts_go_and_what_is_unfinished_is_cancelled(engine, store):
    engine.add_endpoints(["acme"] * 3)
    delivery_ids = engine.publish_many(1, payload=PAYLOAD)
    answers = dict(zip(delivery_ids, (OK, fault("blocked"), QUOTING), strict=True))
    engine.run(lambda claim: answers[claim.delivery_id])
    kept = engine.publish_many(1)
    engine.run(reply(500))
    assert traces(store, "private").keys() == {"payloads", "attempts"}

    erase(engine, delivery_ids[0]), erase(engine, delivery_ids[0])

    assert traces(store, "private") == {}
    assert list(map(engine.state, delivery_ids)) == [("succeeded", 1), ("failed", 1), ("cancelled", 1, "manual")]
    assert engine.rows(Delivery, Delivery.needs_resend) == []
    assert len(engine.rows(AuditEntry, AuditEntry.action == "payload.erased")) == 1
    assert {engine.attempts(each)[0].response_excerpt for each in kept} == {"reply 500"}
    with pytest.raises(Conflict, match="erased"):
        engine.do(redelivery.redeliver, delivery_ids[1])
    assert sorted(ids(engine.run_for(minutes=2))) == sorted(kept)


def test_an_attempt_in_flight_is_recorded_without_its_excerpt_and_not_retried(engine, store):
    engine.add_endpoints(["acme"] * 2)
    delivery_ids = engine.publish_many(1, payload=PAYLOAD)
    claims = engine.claim()

    erase(engine, delivery_ids[0])
    arrived = Outcome(status_code=200, excerpt="a private matter")
    engine.finish(claims, lambda claim: arrived if claim.delivery_id == delivery_ids[0] else QUOTING)

    assert traces(store, "private") == {}
    assert list(map(engine.state, delivery_ids)) == [("succeeded", 1), ("cancelled", 1, "manual")]
    assert [engine.attempts(each)[0].status_code for each in delivery_ids] == [200, 500]
    assert [event.final for event in engine.events if hasattr(event, "final")] == [True]
    assert engine.run_for(hours=1) == []


def test_the_next_of_its_line_goes_at_once(engine):
    engine.add_endpoint(ordered=True)
    first, second, third = engine.publish_many(3)
    engine.run(reply(500))
    erase(engine, first)
    claims = engine.claim()
    erase(engine, second)
    engine.finish(claims, reply(500))
    assert ids(claims + engine.run()) == [second, third]


def test_a_wide_message_is_done_in_chunks_and_a_redelivery_behind_them_is_caught(engine, store, monkeypatch):
    monkeypatch.setattr(payload_erasure, "CHUNK", 3)
    engine.add_endpoints(["acme"] * 8)
    delivery_ids = engine.publish_many(1, payload=PAYLOAD)
    engine.run(QUOTING)
    remove = payload_erasure._remove_payload

    def redeliver_first(tx, message):
        cancelled = tx.session.query(Delivery).filter_by(status="cancelled").first()
        redelivery.redeliver(tx, None, cancelled.id)
        remove(tx, message)

    monkeypatch.setattr(payload_erasure, "_remove_payload", redeliver_first)
    with database_work() as written:
        erase(engine, delivery_ids[0])

    assert (max(written), engine.statuses(), traces(store, "private")) == (3, {"cancelled": 8}, {})
