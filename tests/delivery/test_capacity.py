from collections import Counter

from tests.support.engine import Engine, fault, ids
from webhooks_admin.delivery.capacity import Capacity


def per_endpoint(claims):
    return Counter(claim.target.id for claim in claims)


def test_each_worker_has_at_most_so_many_requests_open_to_one_endpoint(make_store):
    engine = Engine(make_store(max_in_flight_per_endpoint=3), workers=2)
    engine.add_endpoint()
    published = engine.publish_many(10)
    [job] = engine.queue
    first = engine.claim(worker=0)
    assert ids(first) == published[:3]
    engine.take(job, worker=0)
    assert engine.claim(worker=0) == []
    engine.take(job, worker=1)
    assert ids(engine.claim(worker=1)) == published[3:6]
    engine.finish(first[:1])
    assert ids(engine.claim(worker=0)) == published[6:7]


def test_endpoints_that_hang_leave_room_for_a_healthy_one(make_store):
    engine = Engine(make_store(max_in_flight=40, max_in_flight_per_endpoint=10))
    for _ in range(8):
        engine.add_endpoint("hanging")
    engine.add_endpoint("healthy")
    engine.publish_many(20, "hanging")
    hanging = engine.claim()
    assert len(per_endpoint(hanging)) == 8

    published = engine.publish_many(21, "healthy")
    engine.finish(engine.claim())
    second_round = engine.claim()
    assert len(second_round) == 10
    engine.finish(second_round)
    engine.run()
    assert {engine.state(each) for each in published} == {("succeeded", 1)}
    assert engine.statuses()["sending"] == len(hanging)


def test_endpoints_take_turns_when_there_are_more_of_them_than_room(make_store):
    engine = Engine(make_store(max_in_flight=4, retry_base="1h"))
    for _ in range(12):
        engine.add_endpoint()
    engine.publish_many(5)
    in_flight, order = engine.claim(), []
    while in_flight:
        assert len(in_flight) <= 4
        order.append(in_flight.pop(0))
        engine.finish(order[-1:], fault("timeout"))
        in_flight += engine.claim()
    assert len(order) == 60
    assert len(per_endpoint(order[:12])) == 12


def test_large_payloads_are_bounded_by_their_bytes_and_small_ones_still_go():
    capacity = Capacity(per_endpoint=32, requests=4096)
    taken = [f"ep{n}" for n in range(1000) if capacity.take(f"ep{n}", 1 << 20)]
    assert len(taken) == 256
    assert capacity.take("small", 1000)
    for endpoint_id in taken[:2]:
        capacity.release(endpoint_id, 1 << 20, accepted=True)
    assert capacity.take("large", 1 << 20)


def test_room_that_is_taken_from_a_draft_is_not_taken_from_the_original():
    capacity = Capacity(per_endpoint=2, requests=100)
    draft = capacity.draft()
    assert [draft.take("ep", 1) for _ in range(3)] == [True, True, False]
    assert (capacity.room("ep"), capacity.in_flight) == (2, 0)
