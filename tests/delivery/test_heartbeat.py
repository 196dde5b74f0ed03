import pytest

from tests.support.engine import Engine, ids
from webhooks_admin.delivery.heartbeat import Heartbeat


@pytest.mark.parametrize(
    ("endpoints", "messages", "limits"),
    [(1, 20, {"max_in_flight_per_endpoint": 3}), (20, 1, {"max_in_flight": 8})],
    ids=["one endpoint's backlog", "one large fan-out"],
)
def test_what_one_worker_cannot_start_is_taken_up_by_every_other(make_store, endpoints, messages, limits):
    engine = Engine(make_store(**limits), workers=4)
    heartbeats = [Heartbeat(engine.store, worker) for worker in engine.workers]
    for heartbeat in heartbeats:
        heartbeat.step()
    engine.add_endpoints(["acme"] * endpoints)
    engine.publish_many(messages)
    claims = [engine.claim(worker=0)]

    for heartbeat in heartbeats:
        heartbeat.step()
    claims += [engine.claim(worker) for worker in (1, 2, 3)]
    assert (list(map(len, claims)), engine.jobs_taken) == ([3] * 4, 1)
    assert len({delivery_id for own in claims for delivery_id in ids(own)}) == 12


def test_a_backlog_that_its_rate_limit_holds_is_not_shared(make_store):
    engine = Engine(make_store(rate_limit_per_minute=1), workers=2)
    heartbeats = [Heartbeat(engine.store, worker) for worker in engine.workers]
    engine.add_endpoint()
    engine.publish_many(5)
    engine.claim(worker=0)
    for heartbeat in heartbeats:
        heartbeat.step()
    assert engine.workers[1].lanes.all() == []
