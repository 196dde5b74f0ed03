from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from webhooks_admin.protocol.retry import parse_retry_after, requeue_delay
from webhooks_admin.settings import parse_settings

DEFAULT = parse_settings({}, {}).retry_policy
NOW = datetime(2026, 11, 7, 12, tzinfo=UTC)
DAY = timedelta(days=1)


def test_the_default_waits_add_up_to_23_hours_and_41_minutes():
    waits = [DEFAULT.planned_wait(attempt) for attempt in range(1, DEFAULT.max_attempts)]
    assert [wait / timedelta(minutes=1) for wait in waits] == [1, 4, 16, 64, 256, 540, 540]
    assert sum(waits, timedelta()) == timedelta(hours=23, minutes=41)


@given(attempt=st.integers(1, 10_000), multiplier=st.floats(1, 1000), base=st.sampled_from([0, 0.001, 60, 86_400]))
def test_a_wait_never_shrinks_or_passes_the_cap_and_a_base_of_zero_stays_zero(attempt, multiplier, base):
    policy = replace(DEFAULT, multiplier=multiplier, base=timedelta(seconds=base))
    assert policy.planned_wait(attempt) <= policy.planned_wait(attempt + 1) <= (policy.cap if base else timedelta())


def test_jitter_goes_both_ways_and_stays_within_its_bounds():
    waits = [DEFAULT.wait(1).total_seconds() for _ in range(1000)]
    assert 54 <= min(waits) < 57 < 63 < max(waits) <= 66


@given(retry_after=st.integers(0, 86_400))
def test_a_wait_is_at_least_a_second_and_jitter_never_takes_it_below_retry_after(retry_after):
    policy = replace(DEFAULT, schedule=(timedelta(seconds=0.2),), jitter=1)
    assert policy.wait(1, retry_after) == timedelta(seconds=max(1, retry_after))


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("120", 120),
        (" 0120\t", 120),
        ("0", 0),
        ("1.5", 2),
        ("9" * 5000, 86_400),
        ("Sat, 07 Nov 2026 12:02:00 GMT", 120),
        ("Saturday, 07-Nov-26 12:02:00 GMT", 120),
        ("Sat Nov  7 12:02:00 2026", 120),
        ("Sat, 07 Nov 2026 13:02:00 +0100", 120),
        ("Fri, 31 Dec 9999 23:59:59 GMT", 86_400),
        ("Sat, 07 Nov 2026 11:59:59 GMT", None),
        ("Sat, 31 Nov 2026 12:00:00 GMT", None),
        *((header, None) for header in ("-5", "", "soon", "inf", "nan", "1e9", "١٢", "²")),
    ],
    ids=lambda value: str(value)[:32],
)
def test_retry_after_is_read_as_seconds_or_any_http_date_and_otherwise_ignored(header, seconds):
    assert parse_retry_after(header, NOW, DAY) == seconds


@given(st.text() | st.from_regex(r"Sat, \d{1,3} Nov \d{1,22} \d{1,3}:\d\d:\d\d (GMT|[+-]\d{1,22})", fullmatch=True))
def test_no_retry_after_raises_or_passes_the_limit(header):
    assert 0 <= (parse_retry_after(header, NOW, DAY) or 0) <= 86_400


def test_each_copy_of_a_job_waits_twice_as_long_up_to_an_hour_and_never_less_than_requeue_after():
    waits = [requeue_delay(timedelta(minutes=2), copies) / timedelta(minutes=1) for copies in (0, 1, 2, 3, 4, 5, 10**6)]
    assert waits == [2, 4, 8, 16, 32, 60, 60]
    assert requeue_delay(timedelta(days=36_500), 30) == timedelta(days=36_500)
