from dataclasses import replace
from datetime import timedelta

import pytest

from tests.support.engine import OK, fault, reply
from webhooks_admin.protocol.outcomes import ErrorCode, Fail, Retry, Succeed, describe_status, next_step
from webhooks_admin.settings import parse_settings

POLICY = replace(parse_settings({}, {}).retry_policy, jitter=0)


@pytest.mark.parametrize("error_code", ErrorCode)
def test_a_failure_is_retried_until_the_last_attempt_unless_waiting_cannot_help(error_code):
    hopeless = error_code in ("blocked", "cannot_pin", "signing", "template", "not_pulled")
    assert next_step(fault(error_code), 7, POLICY) == (Fail() if hopeless else Retry(timedelta(hours=9)))
    assert next_step(fault(error_code), 8, POLICY) == Fail()


def test_a_delivery_that_is_past_a_lowered_max_attempts_fails():
    assert next_step(reply(500), 5, replace(POLICY, max_attempts=3)) == Fail()


def test_an_attempt_that_is_never_repeated_can_still_succeed():
    assert (next_step(OK, 8, POLICY, last=True), next_step(reply(500), 1, POLICY, last=True)) == (Succeed(), Fail())


def test_only_429_and_503_with_a_retry_after_ask_for_quiet():
    assert [status for status in range(200, 600) if reply(status, retry_after=5).requests_backoff] == [429, 503]
    assert not reply(429).requests_backoff
    assert not reply(429, retry_after=0).requests_backoff


@pytest.mark.parametrize(
    ("status", "words"), [(404, "404 Not Found. Check the path"), (599, "answered 599. Its reply")]
)
def test_a_status_is_described_with_what_to_check_even_if_it_has_no_name(status, words):
    assert words in describe_status(status)
