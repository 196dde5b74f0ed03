from bisect import bisect_left
from datetime import timedelta
from itertools import groupby
from math import ceil

from hypothesis import given
from hypothesis import strategies as st

from tests.support.engine import Engine, fault, reply
from webhooks_admin.db.models import DELAY_BUCKETS_MS, DeliveryRollup
from webhooks_admin.recovery import bulk_redelivery, redelivery
from webhooks_admin.reports import charts
from webhooks_admin.retention import pruning
from webhooks_admin.values.times import EPOCH


def stats(engine, endpoint_id, **age):
    with engine.store.read() as tx:
        return charts.stats(tx, endpoint_id, tx.now - timedelta(**age or {"days": 30}))


def seconds(percentiles):
    return [round(value / 1000) for value in percentiles]


def test_the_delay_includes_waits_and_retries_and_the_response_time_does_not(make_store):
    engine = Engine(make_store(retry_schedule="100s", retry_jitter=0))
    endpoint_id = engine.add_endpoint()
    engine.publish()
    engine.clock.advance(200)
    engine.finish(engine.claim(), reply(500), duration_ms=2000)
    assert stats(engine, endpoint_id).delay_ms == (None, None, None)
    engine.clock.advance(103)
    engine.finish(engine.claim(), duration_ms=2000)

    found = stats(engine, endpoint_id)

    assert (found.succeeded, found.failed, seconds(found.delay_ms)) == (1, 0, [305] * 3)
    assert 1000 < found.response_ms.p50 <= found.response_ms.p99 <= 2500


def test_only_a_delivery_s_first_success_has_a_delay_and_tests_do_not_count(store):
    engine = Engine(store)
    endpoint_id = engine.add_endpoint()
    engine.send_test(endpoint_id), engine.run()
    [delivery_id] = engine.fail_many(1)
    for answer in (reply(200), reply(200), fault("blocked"), reply(200)):
        engine.clock.advance(days=30)
        engine.do(redelivery.redeliver, delivery_id)
        engine.run(answer)

    found = stats(engine, endpoint_id, days=200)

    assert (found.succeeded, found.failed, seconds(found.delay_ms)) == (3, 2, [30 * 86400] * 3)


def test_a_replay_to_a_new_endpoint_has_no_delay(store):
    engine = Engine(store)
    engine.publish_many(2)
    engine.clock.advance(days=1)
    endpoint_id = engine.add_endpoint()
    engine.do(bulk_redelivery.start, endpoint_id, bulk_redelivery.Selection(EPOCH, replay=True))
    engine.run()
    found = stats(engine, endpoint_id)
    assert (found.succeeded, found.delay_ms.p50) == (2, None)


def test_figures_begin_at_a_full_hour_and_go_with_the_history(store):
    engine = Engine(store)
    endpoint_id = engine.add_endpoint()
    for _ in range(3):
        engine.publish(), engine.run()
        engine.clock.advance(minutes=70)
    assert [stats(engine, endpoint_id, minutes=age).succeeded for age in (1, 40, 100, 200)] == [0, 1, 2, 3]
    engine.clock.advance(days=91)
    pruning.prune(store)
    assert {(row.endpoint_id, row.hour) for row in engine.rows(DeliveryRollup)} == {("*", EPOCH)}


def bucket_of(value):
    return DELAY_BUCKETS_MS[bisect_left(DELAY_BUCKETS_MS, value)]


def estimate(values):
    groups = ((bound, list(group)) for bound, group in groupby(sorted(values), bucket_of))
    return charts.percentiles([charts.Bucket(bound, len(own), sum(own)) for bound, own in groups], DELAY_BUCKETS_MS)


@given(st.lists(st.integers(0, 100) | st.integers(0, 10**5) | st.integers(0, 10**10), min_size=1))
def test_an_estimate_lies_in_the_bucket_of_the_true_percentile(values):
    true = [sorted(values)[ceil(len(values) * percent / 100) - 1] for percent in (50, 95, 99)]
    assert list(map(bucket_of, estimate(values))) == list(map(bucket_of, true))
    assert sorted(estimate(values)) == list(estimate(values))


def test_one_value_and_an_even_spread_are_estimated_exactly():
    assert estimate([4100]) == (4100, 4100, 4100)
    assert estimate(range(1, 1001)) == (500, 950, 990)
