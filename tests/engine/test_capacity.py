from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.engine import OK, Engine, database_work, fault, ids
from webhooks_admin.engine.capacity import Capacity
from webhooks_admin.publishing import publisher
from webhooks_admin.queue.due import DueEndpoint
from webhooks_admin.sending.claim import Payload

NOW = datetime(2026, 11, 7, 12, tzinfo=UTC)
MIB = 1 << 20


def per_endpoint(claims):
    return Counter(claim.target.id for claim in claims)


def per_tenant(claims):
    return Counter(claim.target.tenant for claim in claims)


def add_prompt_endpoints(engine, tenant, count=1):
    engine.add_endpoints([tenant] * count)
    engine.publish_many(1, tenant)
    engine.run()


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


def test_endpoints_that_hang_leave_slots_for_a_healthy_one(make_store):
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


def test_endpoints_are_served_round_robin_when_there_are_more_endpoints_than_slots(make_store):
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


@pytest.mark.parametrize("tenants", [["noisy"] * 60, [f"noisy-{n}" for n in range(60)]], ids=["one", "many"])
def test_however_many_endpoints_hang_a_fast_endpoint_has_all_its_slots(make_store, tenants):
    engine = Engine(make_store(max_in_flight=40, max_in_flight_per_endpoint=20))
    add_prompt_endpoints(engine, "quiet")
    engine.add_endpoints(tenants)
    for tenant in set(tenants):
        engine.publish_many(3, tenant)
    assert 15 <= len(engine.claim()) <= 20
    published = engine.publish_many(20, "quiet")
    assert ids(engine.claim()) == published


def test_one_tenants_hanging_endpoints_leave_slots_for_anothers_first_request(make_store):
    engine = Engine(make_store(max_in_flight=40))
    engine.add_endpoints(["noisy"] * 60 + ["new"])
    engine.publish_many(1, "noisy")
    engine.claim()
    first = engine.publish("new")
    assert ids(engine.claim()) == [first]


def test_slow_endpoints_are_served_round_robin_by_tenant_with_untried_endpoints_first(make_store):
    engine = Engine(make_store(max_in_flight=2, retry_base="1h"))
    engine.add_endpoints(["many"] * 4 + ["few"])
    for tenant in ("many", "few"):
        engine.publish_many(1, tenant)
    engine.run(fault("timeout"))
    engine.publish_many(1, "many")
    engine.publish_many(3, "few")
    in_flight = engine.claim()
    untried = engine.add_endpoints(["many", "new"])
    engine.publish_many(1, "many")
    engine.publish_many(1, "new")
    assert engine.claim() == []

    order = []
    for _ in range(5):
        engine.finish(in_flight, fault("timeout"))
        order += (in_flight := engine.claim())
    assert sorted(per_tenant(order).items()) == [("few", 2), ("many", 2), ("new", 1)]
    assert order[0].target.id == untried[1]
    assert next(claim.target.id for claim in order if claim.target.tenant == "many") == untried[0]


@pytest.mark.parametrize(
    ("answer", "duration_ms", "slots"), [(OK, 2000, 30), (OK, 2001, 15), (fault("connection"), 1, 15)]
)
def test_the_last_attempt_on_any_worker_decides_whether_an_endpoint_is_fast(make_store, answer, duration_ms, slots):
    engine = Engine(make_store(max_in_flight=40, max_in_flight_per_endpoint=40), workers=2)
    add_prompt_endpoints(engine, "acme")
    engine.publish()
    engine.finish(engine.claim(worker=0), answer, duration_ms)
    engine.publish_many(50)
    assert len(engine.claim(worker=1)) == slots


def test_fast_endpoints_that_begin_to_hang_get_no_more_slots_than_slow_endpoints(make_store):
    engine = Engine(make_store(max_in_flight=40, max_in_flight_per_endpoint=40))
    add_prompt_endpoints(engine, "acme")
    engine.publish_many(16)
    assert len(engine.claim()) == 16
    engine.clock.advance(2.1)
    engine.publish_many(10)
    assert engine.claim() == []


def test_a_tenant_goes_beyond_half_only_while_no_other_waits(make_store):
    engine = Engine(make_store(max_in_flight=40))
    for tenant in ("large", "small"):
        add_prompt_endpoints(engine, tenant, 3)
    engine.publish_many(50, "large")
    alone = engine.claim()
    engine.publish_many(50, "small")
    assert (len(alone), per_tenant(engine.claim())) == (30, {"small": 10})
    engine.finish(alone[:15])
    assert per_tenant(engine.claim()) == {"small": 10, "large": 5}


def test_a_payload_counts_once_and_is_in_memory_once_however_many_requests_carry_it(make_store):
    engine = Engine(make_store())
    add_prompt_endpoints(engine, "quiet")
    engine.add_endpoints(["noisy"] * 300)
    large = b'"%b"' % (b"x" * (MIB - 2))
    engine.publish_many(1, "noisy", large)
    hanging = engine.claim()
    assert (len(hanging), len({id(claim.payload) for claim in hanging}), hanging[-1].payload) == (300, 1, large)
    published = engine.publish_many(20, "quiet", large)
    assert ids(engine.run()) == published
    engine.finish(hanging)
    assert engine.workers[0].capacity.payloads == {}


def test_large_payloads_are_bounded_by_their_bytes_and_small_ones_still_go():
    capacity = Capacity(per_endpoint=32, requests=4096)

    def take(name, size, fast):
        return capacity.take(DueEndpoint(name, name, fast), Payload(name, size), NOW)

    slow = list(filter(None, (take(f"slow{n}", MIB, False) for n in range(1000))))
    fast = list(filter(None, (take(f"fast{n}", MIB, True) for n in range(1000))))
    assert (len(slow), len(fast)) == (128, 128)
    assert take("small", 1000, False)
    capacity.release(fast[0])
    assert take("large", MIB, True)


def test_slots_that_a_failed_claim_took_are_given_back():
    capacity, endpoint = Capacity(per_endpoint=2, requests=100), DueEndpoint("ep", "acme", True)

    def claim_and_fail():
        with capacity.tentatively():
            assert [bool(capacity.take(endpoint, Payload("msg", 1), NOW)) for _ in range(3)] == [True, True, False]
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        claim_and_fail()
    assert (capacity.endpoint_slots("ep"), capacity.in_flight) == (2, 0)


takes = st.tuples(st.integers(0, 11), st.sampled_from([10, 20 * MIB, 64 * MIB]), st.integers(0, 3))


@given(st.lists(takes | st.integers(0, 30) | st.none(), min_size=40, max_size=120))
def test_no_order_of_starts_and_ends_breaks_a_limit_or_leaks_a_slot(steps):
    capacity, now, slots = Capacity(per_endpoint=3, requests=16), NOW, []
    capacity.contended = True
    for step in steps:
        if step is None:
            capacity.mark_overdue(now := now + timedelta(seconds=1.1))
        elif isinstance(step, int):
            if slots:
                capacity.release(slots.pop(step % len(slots)))
        else:
            number, size, message = step
            endpoint = DueEndpoint(f"ep{number}", f"tenant{number % 3}", fast=number < 6)
            if slot := capacity.take(endpoint, Payload(f"{endpoint.tenant}-{message}-{size}", size), now):
                slots.append(slot)
                limits = [(slots, 16, 256), ([each for each in slots if each.tenant == slot.tenant], 8, 128)]
                for some, requests, mib in limits + [([each for each in slots if each.slow], 8, 128)] * slot.slow:
                    assert len(some) <= requests
                    held = {each.payload for each in some if each.payload}
                    is_new = slot.payload and [each.payload for each in some].count(slot.payload) == 1
                    assert not is_new or sum(payload.size for payload in held) <= mib * MIB
                assert [each.endpoint_id for each in slots].count(endpoint.id) <= 3
    for slot in slots:
        capacity.release(slot)
    assert (
        capacity.in_flight,
        capacity.slow_in_flight,
        capacity.tenant_slots(DueEndpoint("ep0", "tenant0", True)),
    ) == (
        0,
        0,
        16,
    )


def test_endpoints_that_wait_for_a_slot_cost_the_database_nothing(make_store):
    def statements_for_a_live_message(hanging):
        engine.add_endpoints([f"noisy{hanging}"] * hanging)
        engine.publish_many(1, f"noisy{hanging}")
        engine.claim()
        engine.publish("quiet")
        with database_work() as written:
            engine.run()
        return len(written)

    engine = Engine(make_store(max_in_flight=8))
    add_prompt_endpoints(engine, "quiet")
    assert statements_for_a_live_message(10) == statements_for_a_live_message(600)


def test_once_many_slow_requests_are_open_more_start_a_few_at_a_time_or_in_place_of_successes(make_store):
    engine = Engine(make_store())
    engine.add_endpoints(["acme"] * 40)
    engine.publish_many(32)
    claims = engine.claim()
    assert 480 < len(claims) <= 528
    engine.clock.now = engine.workers[0].active.next_timer()
    assert len(engine.claim()) == 16
    for _ in range(10):
        engine.clock.now = engine.workers[0].active.next_timer()
        engine.claim()
    engine.finish(claims[:50], fault("timeout"))
    assert engine.claim() == []
    engine.finish(claims[50:100], duration_ms=3000)
    assert 40 <= len(engine.claim()) <= 50


def test_an_endpoint_that_begins_to_hang_does_not_hold_up_its_tenants_fast_endpoints(make_store):
    engine = Engine(make_store(max_in_flight=16))
    engine.add_endpoint(event_types=["hangs"])
    healthy = engine.add_endpoint(event_types=["answers"])

    def publish(event_type):
        with engine.store.write() as tx:
            publisher.publish_batch(tx, [publisher.NewMessage("acme", event_type, b"{}")])

    publish("hangs")
    publish("answers")
    engine.run()
    engine.add_endpoints(["dead"] * 6)
    engine.publish_many(1, "dead")
    publish("hangs")
    assert len(engine.claim()) == 7
    engine.clock.advance(3)
    publish("hangs")
    assert engine.claim() == []
    publish("answers")
    assert [claim.target.id for claim in engine.claim()] == [healthy]
