"""What attempts' results mean for their endpoints: the failure count, a Retry-After hold, and disabling."""

from collections.abc import Mapping, Sequence
from datetime import timedelta

from msgspec.structs import replace
from sqlalchemy import update

from ..rules.outcomes import OUR_FAULT
from ..rules.statuses import DisabledReason, Priority, Status
from ..rules.times import to_micros
from ..scheduling.gate import cancel_reason
from ..scheduling.locks import EndpointRow
from ..services.endpoints import lifecycle
from ..settings import Settings
from ..storage.models import Endpoint
from ..storage.sql import Record, Rows
from ..storage.store import Transaction
from .results import Result


class _Health(Record, kw_only=True):
    """The columns of `Endpoint` that results change."""

    id: str
    consecutive_failures: int
    error_code: str | None
    status_code: int | None
    failing_since: int | None
    held_until: int | None
    prompt: bool | None


_HEALTH = Rows("health", _Health)
_SAVE = update(Endpoint).where(Endpoint.id == _HEALTH["id"]).values(_HEALTH.all_but("id"))


def update_health(tx: Transaction, endpoints: Mapping[str, EndpointRow], results: Sequence[Result]) -> None:
    """The caller holds the locks of `endpoints`."""
    stored = {endpoint_id: _Health.of(endpoint) for endpoint_id, endpoint in endpoints.items()}
    current = stored.copy()
    to_disable: dict[str, DisabledReason] = {}
    for result in results:
        endpoint = endpoints[endpoint_id := result.claim.target.id]
        before = current[endpoint_id]
        current[endpoint_id] = after = _after(before, endpoint, result, tx.settings)
        if after is before or cancel_reason(endpoint):
            continue
        if result.found_gone(endpoint.url, tx.settings):
            to_disable.setdefault(endpoint_id, DisabledReason.GONE)
        elif after.consecutive_failures > before.consecutive_failures >= tx.settings.disable_after - 1 >= 0:
            to_disable.setdefault(endpoint_id, DisabledReason.FAILURES)
    if changed := [health for health in current.values() if health != stored[health.id]]:
        tx.execute(_SAVE, _HEALTH.bind(changed))
    for endpoint_id, reason in to_disable.items():
        lifecycle.disable(tx, None, endpoint_id, reason)


def _after(health: _Health, endpoint: EndpointRow, result: Result, settings: Settings) -> _Health:
    outcome = result.outcome
    if health.prompt is not result.was_prompt:
        health = replace(health, prompt=result.was_prompt)
    if outcome.accepted:
        if health.failing_since is None and not health.consecutive_failures:
            return health
        return replace(health, consecutive_failures=0, failing_since=None, error_code=None, status_code=None)
    if outcome.error_code in OUR_FAULT:
        return health
    held_until = health.held_until
    if outcome.asks_for_quiet and result.claim.target.url == endpoint.url:
        asked = result.ended_at + min(timedelta(seconds=outcome.retry_after or 0), settings.max_delay)
        held_until = max(to_micros(asked), held_until or 0)
    counts = result.status is Status.FAILED and result.claim.priority != Priority.TEST
    return replace(
        health,
        consecutive_failures=health.consecutive_failures + counts,
        failing_since=health.failing_since or to_micros(result.started_at),
        error_code=outcome.error_code,
        status_code=outcome.status_code,
        held_until=held_until,
    )
