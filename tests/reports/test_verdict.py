from dataclasses import replace
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from webhooks_admin.reports.correlated_failures import FailureGroup
from webhooks_admin.reports.verdict import Facts, Finding, QueueState, verdict

WELL = Facts(
    frozen=False,
    workers=1,
    queue=QueueState.USABLE,
    differing_workers=0,
    sending_side_errors=False,
    failure_group=None,
    succeeding=0,
    late=False,
    troubled=0,
    not_resent=0,
    published=True,
    routed=True,
)


def failure_group(endpoints, tenants, hosts):
    together = FailureGroup(datetime(2026, 11, 7, tzinfo=UTC), endpoints, tenants, hosts, "connection", None)
    return {"failure_group": together, "troubled": endpoints}


OUR_SIDE = {
    "no worker": ({"workers": 0}, "NO_WORKER"),
    "no worker, which explains the lateness": ({"workers": 0, "late": True}, "NO_WORKER"),
    "the queue is down or read-only": ({"queue": QueueState.UNUSABLE}, "QUEUE_UNUSABLE"),
    "the queue is silent": ({"queue": QueueState.SLOW}, "QUEUE_SLOW"),
    "a worker has other settings": ({"differing_workers": 1}, "WORKER_DIFFERS"),
    "the only worker stands by": ({"workers": 0, "differing_workers": 1}, "NO_WORKER WORKER_DIFFERS"),
    "our own error codes": ({"sending_side_errors": True}, "SENDING_SIDE_ERRORS"),
    "400 unrelated endpoints fail at once": (failure_group(400, 400, 400), "CORRELATED_FAILURES"),
    "as many do while others succeed": (failure_group(400, 400, 400) | {"succeeding": 200}, "CORRELATED_FAILURES"),
    "all five hosts of the only tenant do": (failure_group(5, 1, 5), "CORRELATED_FAILURES"),
    "deliveries are late": ({"late": True}, "LATE"),
    "an operator has set a freeze": ({"frozen": True}, "FROZEN"),
    "a freeze and no worker": ({"frozen": True, "workers": 0}, "NO_WORKER FROZEN"),
    "several at once": ({"queue": QueueState.UNUSABLE, "late": True}, "QUEUE_UNUSABLE LATE"),
}
OTHERS = {
    "nothing is amiss": ({}, "ALL_IS_WELL"),
    "nothing was published yet": ({"published": False, "routed": False}, ""),
    "the first message went to no endpoint": ({"routed": False}, "WENT_NOWHERE"),
    "an endpoint fails": (failure_group(1, 1, 1), "ENDPOINTS_IN_TROUBLE"),
    "four unrelated ones do": (failure_group(4, 4, 4), "ENDPOINTS_IN_TROUBLE"),
    "one tenant's server does, under many paths": (failure_group(400, 1, 1), "ENDPOINTS_IN_TROUBLE"),
    "a few among many that succeed": (failure_group(12, 12, 12) | {"succeeding": 150}, "ENDPOINTS_IN_TROUBLE"),
    "missed deliveries were never resent": ({"not_resent": 1}, "NOT_RESENT"),
    "a failing endpoint has missed some": ({"troubled": 1, "not_resent": 1}, "ENDPOINTS_IN_TROUBLE"),
}
CASES = OUR_SIDE | OTHERS


@pytest.mark.parametrize(("changes", "expected"), CASES.values(), ids=CASES)
def test_the_verdict(changes, expected):
    assert [finding.name for finding in verdict(replace(WELL, **changes))] == expected.split()


def test_every_finding_has_a_case():
    assert {name for _, expected in CASES.values() for name in expected.split()} == set(Finding.__members__)


@given(st.sampled_from(list(OUR_SIDE.values())), st.integers(0, 3), st.integers(0, 3), st.booleans())
def test_while_anything_points_at_us_it_never_says_that_sending_works(case, troubled, not_resent, published):
    changes = {"troubled": troubled, "not_resent": not_resent, "published": published} | case[0]

    assert [finding.name for finding in verdict(replace(WELL, **changes))] == case[1].split()
