import pytest
from sqlalchemy import update

from tests.support.engine import Engine, ids
from webhooks_admin.db.models import Endpoint
from webhooks_admin.engine.claimer import poll
from webhooks_admin.queue import overdue


@pytest.mark.parametrize(
    ("endpoints", "messages", "limits"),
    [(1, 20, {"max_in_flight_per_endpoint": 3}), (20, 1, {"max_in_flight": 8})],
    ids=["one endpoint's backlog", "one large fan-out"],
)
def test_what_one_worker_cannot_start_is_taken_up_by_every_other(make_store, endpoints, messages, limits):
    engine = Engine(make_store(**limits), workers=4)
    engine.add_endpoints(["acme"] * endpoints)
    engine.publish_many(messages)
    claims = [engine.claim(worker=0)]

    for worker in range(4):
        engine.poll(worker)
    claims += [engine.claim(worker) for worker in (1, 2, 3)]
    assert (list(map(len, claims)), engine.jobs_taken) == ([3] * 4, 1)
    assert len({delivery_id for own in claims for delivery_id in ids(own)}) == 12


def test_a_backlog_that_its_rate_limit_holds_is_not_shared(make_store):
    engine = Engine(make_store(rate_limit_per_minute=1), workers=2)
    engine.add_endpoint()
    engine.publish_many(5)
    engine.claim(worker=0)
    engine.poll(1)
    assert not engine.workers[1].has_work()


def test_a_poll_finds_a_new_message_behind_a_backlog_that_fills_its_window(store):
    engine = Engine(store)
    engine.add_endpoint("throttled", rate_limit_per_minute=1)
    engine.add_endpoint()
    engine.publish_many(overdue.WINDOW + 5, "throttled")
    engine.run()
    wanted = engine.publish()
    engine.queue.clear()
    engine.poll()
    assert ids(engine.run()) == [wanted]


@pytest.mark.parametrize("found_by", ["its job", "the next poll"])
def test_a_delivery_that_commits_long_after_it_fell_due_is_not_hidden_by_an_earlier_poll(store, found_by):
    engine = Engine(store)
    engine.add_endpoint()
    engine.clock.advance(60)
    engine.poll()
    engine.clock.advance(-60)  # as for a transaction that began a minute before the poll
    late = engine.publish()
    engine.clock.advance(61)
    if found_by == "the next poll":
        engine.queue.clear()
        engine.poll()
    assert ids(engine.run()) == [late]


def test_a_new_message_does_not_overtake_a_backlog_that_a_poll_has_seen_held(make_store):
    engine = Engine(make_store(rate_limit_per_minute=1), workers=2)
    engine.add_endpoint()
    _, older = engine.publish_many(2)
    engine.finish(engine.claim(worker=0))
    engine.clock.advance(30)
    engine.poll(1)
    engine.clock.advance(60)
    engine.publish()
    assert ids(engine.claim(worker=1)) == [older]


def test_a_poll_that_began_before_a_late_delivery_was_found_by_its_job_does_not_hide_it_again(store):
    engine = Engine(store)
    engine.add_endpoint(rate_limit_per_minute=1)
    engine.clock.advance(60)
    engine.poll()
    under_way = poll(store)
    engine.clock.advance(-60)
    late = engine.publish_many(2)
    engine.clock.advance(61)
    first = engine.run()
    engine.workers[0].accept_poll(under_way)
    engine.clock.advance(70)
    assert ids(first + engine.run()) == late


def test_a_delivery_that_committed_late_and_raced_with_ordering_still_goes_first(store):
    engine = Engine(store)
    endpoint_id = engine.add_endpoint()
    engine.clock.advance(60)
    engine.poll()
    engine.clock.advance(-60)
    late = engine.publish()  # in no group, as its publish read the endpoint before it became ordered
    engine.queue.clear()  # its job has gone to another worker
    with store.write() as tx:
        tx.execute(update(Endpoint).where(Endpoint.id == endpoint_id).values(ordered=True))
    engine.clock.advance(61)
    following = engine.publish()
    assert ids(engine.run()) == [late, following]
