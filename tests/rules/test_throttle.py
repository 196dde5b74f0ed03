from datetime import UTC, datetime, timedelta

from hypothesis import given
from hypothesis import strategies as st

from webhooks_admin.rules.throttle import Throttle
from webhooks_admin.settings.schema import MAX_RATE_LIMIT

NOW = datetime(2026, 11, 7, 12, tzinfo=UTC)
MINUTE = timedelta(minutes=1)
MICROSECOND = timedelta(microseconds=1)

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
    throttle = Throttle(limit, paid_until=NOW - timedelta(days=9))
    assert max(1, limit / 10) <= throttle.allowance(NOW, 10**9) < limit / 10 + 1
    assert MINUTE / throttle.interval >= 0.8 * limit


@given(limit=limits, held=st.integers(0, 100))
def test_it_opens_exactly_when_it_says(limit, held):
    throttle = Throttle(limit, held_until=NOW + timedelta(seconds=held))
    throttle = throttle.after(throttle.burst, NOW)
    assert throttle.allowance(throttle.opens_at() - MICROSECOND, 1) == 0
    assert throttle.allowance(throttle.opens_at(), 1) == 1


@given(limit=st.integers(1, 500), count=st.integers(1, 200))
def test_the_time_to_send_a_backlog_is_what_it_takes(limit, count):
    throttle, now = Throttle(limit), NOW
    for _ in range(count):
        now = max(now, throttle.opens_at() or now)
        throttle = throttle.after(1, now)
    assert now - NOW == Throttle(limit).time_to_send(count)


def test_without_a_limit_only_the_receivers_request_for_quiet_holds_anything_back():
    throttle = Throttle(0, paid_until=NOW + MINUTE * 5, held_until=NOW + MINUTE).after(1000, NOW)
    assert (throttle.allowance(NOW, 1000), throttle.allowance(NOW + MINUTE, 1000)) == (0, 1000)
    assert (throttle.opens_at(), throttle.time_to_send(1000)) == (NOW + MINUTE, None)
