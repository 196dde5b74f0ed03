from datetime import UTC, datetime, timedelta

from hypothesis import given
from hypothesis import strategies as st

from webhooks_admin.queue.throttle import Throttle
from webhooks_admin.settings.schema import MAX_RATE_LIMIT

NOW = datetime(2026, 11, 7, 12, tzinfo=UTC)
MINUTE = timedelta(minutes=1)

limits = st.integers(1, 130) | st.integers(1, MAX_RATE_LIMIT)


@given(limit=limits, gaps=st.lists(st.integers(0, 6000) | st.integers(0, 130_000), min_size=30, max_size=80))
def test_no_minute_holds_more_than_the_limit_whenever_workers_ask(limit, gaps):
    throttle, now, starts = Throttle(limit), NOW, []
    for gap in gaps:
        now += timedelta(milliseconds=gap)
        allowed = throttle.allowance(now, wanted=10**9)
        throttle = throttle.after(allowed, now)
        starts.append((now, allowed))
        assert sum(count for at, count in starts if at >= now - MINUTE) <= limit


# At several million a minute, rounding the interval up to whole microseconds costs more than the fifth.
@given(limit=st.integers(1, 130) | st.integers(1, 1_000_000))
def test_an_idle_endpoint_takes_a_tenth_at_once_and_then_four_fifths_of_the_rate_or_more(limit):
    throttle = Throttle(limit, due_at=NOW - timedelta(days=9))
    assert max(1, limit / 10) <= throttle.allowance(NOW, 10**9) < limit / 10 + 1
    assert MINUTE / throttle.interval >= 0.8 * limit


@given(limit=st.integers(1, 500), count=st.integers(1, 200))
def test_the_time_to_send_a_backlog_is_what_it_takes(limit, count):
    throttle, now = Throttle(limit), NOW
    for _ in range(count):
        now = max(now, throttle.opens_at() or now)
        throttle = throttle.after(1, now)
    assert now - NOW == Throttle(limit).time_to_send(count)
