from datetime import UTC, datetime, timedelta

from hypothesis import given
from hypothesis import strategies as st

from webhooks_admin.reports.correlated_failures import CORRELATION_WINDOW, Failing, FailureGroup, largest_group

NOON = datetime(2026, 11, 7, 12, tzinfo=UTC)


def failing(minute, tenant="acme", host="a.test", error_code="timeout"):
    return Failing(NOON + timedelta(minutes=minute), tenant, host, error_code, None)


def test_a_failure_group_leaves_out_those_that_began_to_fail_long_before_or_after_it():
    together = [failing(0, "a", error_code="tls"), failing(1, "b"), failing(50, "b", "b.test")]

    assert largest_group([failing(-500), *together, failing(300)]) == FailureGroup(NOON, 3, 2, 2, "timeout", None)
    assert largest_group([]) is None


@given(st.lists(st.integers(0, 400), min_size=1, max_size=30))
def test_no_span_of_that_length_holds_more_endpoints_than_the_largest_group(minutes):
    endpoints = list(map(failing, minutes))

    sizes = [
        sum(first.since <= other.since <= first.since + CORRELATION_WINDOW for other in endpoints)
        for first in endpoints
    ]

    assert largest_group(endpoints).endpoints == max(sizes)
