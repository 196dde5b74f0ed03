"""What results mean for their endpoints: the failure count, a pause that was asked for, and disabling."""

from collections.abc import Mapping, Sequence
from datetime import timedelta

from sqlalchemy import update

from ..rules.outcomes import OUR_FAULT
from ..rules.statuses import DisabledReason, Priority, Status
from ..rules.times import to_micros
from ..services import switches
from ..settings import Settings
from ..storage.models import Endpoint
from ..storage.sql import Rows
from ..storage.store import Transaction
from .locks import EndpointState
from .results import Result

_HEALTH = Rows(
    "health", id=str, consecutive_failures=int, error_code=str, status_code=int, failing_since=int, held_until=int
)
_SAVE = (
    update(Endpoint)
    .where(Endpoint.id == _HEALTH["id"])
    .values({name: column for name, column in _HEALTH.columns.items() if name != "id"})
)


def judge_endpoints(tx: Transaction, endpoints: Mapping[str, EndpointState], results: Sequence[Result]) -> None:
    """The caller holds the locks of `endpoints`."""
    changed: dict[str, EndpointState] = {}
    verdicts: dict[str, DisabledReason] = {}
    for result in results:
        endpoint_id = result.claim.target.id
        before = changed.get(endpoint_id) or endpoints[endpoint_id]
        if (after := _after(before, result, tx.settings)) is before:
            continue
        changed[endpoint_id] = after
        if after.unwanted:
            continue
        if result.found_gone(after.url, tx.settings):
            verdicts.setdefault(endpoint_id, DisabledReason.GONE)
        elif after.consecutive_failures > before.consecutive_failures >= tx.settings.disable_after - 1 >= 0:
            verdicts.setdefault(endpoint_id, DisabledReason.FAILURES)
    if changed:
        tx.execute(_SAVE, _HEALTH.bind([_row(endpoint) for endpoint in changed.values()]))
    for endpoint_id, reason in verdicts.items():
        switches.disable(tx, None, endpoint_id, reason)


def _after(endpoint: EndpointState, result: Result, settings: Settings) -> EndpointState:
    outcome = result.outcome
    if outcome.accepted:
        if endpoint.failing_since is None and not endpoint.consecutive_failures:
            return endpoint
        return endpoint._replace(consecutive_failures=0, failing_since=None, error_code=None, status_code=None)
    if outcome.error_code in OUR_FAULT:
        return endpoint
    held_until = endpoint.held_until
    if outcome.asks_for_quiet and result.claim.target.url == endpoint.url:
        asked = result.ended_at + min(timedelta(seconds=outcome.retry_after or 0), settings.max_delay)
        held_until = max(asked, held_until or asked)
    counts = result.status is Status.FAILED and result.claim.priority != Priority.TEST
    return endpoint._replace(
        consecutive_failures=endpoint.consecutive_failures + counts,
        failing_since=endpoint.failing_since or result.started_at,
        error_code=outcome.error_code,
        status_code=outcome.status_code,
        held_until=held_until,
    )


def _row(endpoint: EndpointState) -> tuple[object, ...]:
    instants = (at and to_micros(at) for at in (endpoint.failing_since, endpoint.held_until))
    return (endpoint.id, endpoint.consecutive_failures, endpoint.error_code, endpoint.status_code, *instants)
