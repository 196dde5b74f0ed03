"""What an endpoint's own timeout and accepted statuses mean for its claims and its health."""

from datetime import timedelta

from tests.support.engine import Engine, about, reply
from webhooks_admin.protocol.outcomes import Outcome


def test_a_claim_outlasts_its_endpoints_own_timeout_by_20_seconds(store, clock):
    engine = Engine(store)
    for timeout in (None, 60, 1):
        engine.add_endpoint(timeout=timeout)
    usual, long, short = delivery_ids = engine.publish_many(1)
    began = clock.now
    engine.claim()
    for delivery_id, seconds in zip(delivery_ids, (30, 80, 21), strict=True):
        assert about(engine.delivery(delivery_id).claim_expires_at, began + timedelta(seconds=seconds))

    clock.advance(79)
    engine.sweep()
    assert [engine.state(each)[0] for each in (usual, long, short)] == ["retrying", "sending", "retrying"]
    clock.advance(2)
    engine.sweep()
    assert all(about(engine.attempts(each)[0].started_at, began) for each in delivery_ids)


def test_an_accepted_410_disables_nothing(store):
    engine = Engine(store)
    endpoint_id, delivery_id = engine.add_endpoint(accepted_statuses=[410]), engine.publish()
    engine.run(reply(500))
    engine.run_for(Outcome(status_code=410), minutes=2)
    assert (engine.state(delivery_id), engine.endpoint(endpoint_id).enabled) == (("succeeded", 2), True)
