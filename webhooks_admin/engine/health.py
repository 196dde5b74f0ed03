"""What results mean for their endpoints: the failure count, a Retry-After hold, the breaker, and disabling."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from ..db.lookup import find
from ..db.models import Endpoint
from ..db.pipeline import Statement
from ..db.sql import Record, Rows
from ..db.store import Transaction
from ..endpoints import lifecycle
from ..publishing.alerts import Alert, raise_alerts
from ..queue import backlog_changes, breaker
from ..queue.gate import cancel_reason
from ..queue.rows import EndpointRow
from ..sending.results import Result
from ..settings import Settings
from ..values.statuses import DisabledReason, Priority, Status
from ..values.times import from_micros, rfc3339, to_micros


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
_SAVE: Statement[None] = Statement(_HEALTH.update(Endpoint))


def update_health(tx: Transaction, endpoints: Mapping[str, EndpointRow], results: Sequence[Result]) -> None:
    """The caller holds the locks of `endpoints`."""
    stored = {endpoint_id: _Health.of(endpoint) for endpoint_id, endpoint in endpoints.items()}
    current = stored.copy()
    to_disable: dict[str, DisabledReason] = {}
    breakers: dict[str, _Breaker] = {}
    for result in results:
        endpoint = endpoints[endpoint_id := result.claim.target.id]
        before = current[endpoint_id]
        current[endpoint_id] = after = _after(before, endpoint, result, tx.settings)
        if endpoint.breaker_opened_at or after.failing_since or endpoint_id in breakers:
            breakers.setdefault(endpoint_id, _Breaker(endpoint)).note(result, after, tx.settings)
        if after is before or cancel_reason(endpoint):
            continue
        if result.found_gone(endpoint.url, tx.settings):
            to_disable.setdefault(endpoint_id, DisabledReason.GONE)
        elif after.consecutive_failures > before.consecutive_failures >= tx.settings.disable_after - 1 >= 0:
            to_disable.setdefault(endpoint_id, DisabledReason.FAILURES)
    if changed := [health for health in current.values() if health != stored[health.id]]:
        tx.send(_SAVE, _HEALTH.bind(changed))
    for endpoint_id, state in breakers.items():
        state.apply(tx, may_open=endpoint_id not in to_disable)
    for endpoint_id, reason in to_disable.items():
        lifecycle.disable(tx, None, endpoint_id, reason)


class _Breaker:
    """Follows one endpoint's results in a group, and then opens or closes its breaker."""

    def __init__(self, endpoint: EndpointRow) -> None:
        self._endpoint = endpoint
        self._succeeded = self._opens = False

    def note(self, result: Result, health: _Health, settings: Settings) -> None:
        if result.outcome.accepted:
            self._succeeded, self._opens = True, False
        elif settings.breaker_after and health.failing_since and _blames_the_receiver(result):
            since = from_micros(health.failing_since)
            self._opens |= (
                result.ended_at - max(since, self._endpoint.breaker_closed_at or since) >= settings.breaker_after
            )

    def apply(self, tx: Transaction, *, may_open: bool) -> None:
        was_open = self._endpoint.breaker_opened_at is not None
        if was_open and self._succeeded:
            endpoint = find(tx, Endpoint, None, self._endpoint.id)
            breaker.close_breaker(tx, endpoint)
            backlog_changes.release_retries(tx, endpoint)
            _alert(tx, Alert.ENDPOINT_RECOVERED, endpoint, self._endpoint.failing_since)
        elif self._opens and may_open and not was_open and not cancel_reason(self._endpoint):
            endpoint = find(tx, Endpoint, None, self._endpoint.id)
            breaker.open_breaker(tx, endpoint)
            cause = {"error_code": endpoint.error_code, "status_code": endpoint.status_code}
            _alert(tx, Alert.ENDPOINT_FAILING, endpoint, endpoint.failing_since, **cause)


def _blames_the_receiver(result: Result) -> bool:
    return not result.outcome.is_our_fault and result.claim.priority != Priority.TEST


def _alert(tx: Transaction, alert: Alert, endpoint: Endpoint, failing_since: datetime | None, **more: object) -> None:
    since = failing_since and rfc3339(failing_since)
    raise_alerts(tx, alert, [{"tenant": endpoint.tenant, "endpoint_id": endpoint.id, "failing_since": since, **more}])


def _after(health: _Health, endpoint: EndpointRow, result: Result, settings: Settings) -> _Health:
    outcome = result.outcome
    if health.prompt is not result.was_prompt:
        health = replace(health, prompt=result.was_prompt)
    if outcome.accepted:
        if health.failing_since is None and not health.consecutive_failures:
            return health
        return replace(health, consecutive_failures=0, failing_since=None, error_code=None, status_code=None)
    if outcome.is_our_fault:
        return health
    held_until = health.held_until
    if outcome.asks_for_quiet and result.claim.target.url == endpoint.url:
        asked = result.ended_at + min(timedelta(seconds=outcome.retry_after or 0), settings.max_delay)
        held_until = max(to_micros(asked), held_until or 0)
    if result.claim.priority == Priority.TEST:  # it may fail on purpose, and must not count as the start of an outage
        return replace(health, held_until=held_until)
    return replace(
        health,
        consecutive_failures=health.consecutive_failures + (result.status is Status.FAILED),
        failing_since=health.failing_since or to_micros(result.started_at),
        error_code=outcome.error_code,
        status_code=outcome.status_code,
        held_until=held_until,
    )
