"""Applies results to their endpoints: the failure count, a hold for Retry-After, the circuit breaker and disabling."""

from collections.abc import Mapping, Sequence
from copy import copy
from datetime import timedelta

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
from ..values.statuses import DisabledReason, EndpointKind, Priority, Status
from ..values.times import rfc3339


class _Health(Record):
    """The columns of `Endpoint` that results change."""

    id: str
    consecutive_failures: int
    error_code: str | None
    status_code: int | None
    failing_since: int | None
    held_until: int | None
    last_attempt_was_fast: bool | None


_HEALTH = Rows("health", _Health)
_SAVE: Statement[None] = Statement(_HEALTH.update(Endpoint))


def update_health(tx: Transaction, endpoints: Mapping[str, EndpointRow], results: Sequence[Result]) -> None:
    """Apply the results, in their order, to `endpoints`. The caller has locked those endpoints."""
    changes = {endpoint_id: _Change(endpoint) for endpoint_id, endpoint in endpoints.items()}
    for result in results:
        changes[result.claim.target.id].add(result, tx.settings)
    if changed := [_Health.of(change.after) for change in changes.values() if change.after != change.before]:
        tx.send(_SAVE, _HEALTH.bind(changed))
    for change in changes.values():
        change.apply(tx)


class _Change:
    """What a group of results does to one endpoint."""

    def __init__(self, endpoint: EndpointRow) -> None:
        self.before, self.after = endpoint, copy(endpoint)
        self._succeeded = self._opens_breaker = False
        self._disable_as: DisabledReason | None = None

    def add(self, result: Result, settings: Settings) -> None:
        endpoint, outcome = self.after, result.outcome
        endpoint.last_attempt_was_fast = result.was_fast
        if outcome.accepted:
            endpoint.consecutive_failures = 0
            endpoint.failing_since = endpoint.error_code = endpoint.status_code = None
            self._succeeded, self._opens_breaker = True, False
        if outcome.accepted or outcome.is_sending_side_error:
            return
        if outcome.requests_backoff and result.claim.target.url == endpoint.url:
            asked = result.ended_at + min(timedelta(seconds=outcome.retry_after or 0), settings.max_delay)
            endpoint.held_until = max(asked, endpoint.held_until or asked)
        if result.found_gone(endpoint.url, settings):
            self._disable_as = self._disable_as or DisabledReason.GONE
        if result.claim.priority == Priority.TEST:  # A test may fail on purpose, so it never starts an outage.
            return
        endpoint.error_code, endpoint.status_code = outcome.error_code, outcome.status_code
        endpoint.failing_since = since = endpoint.failing_since or result.started_at
        if result.status is Status.FAILED:
            endpoint.consecutive_failures += 1
            if 0 < settings.disable_after <= endpoint.consecutive_failures:
                self._disable_as = self._disable_as or DisabledReason.FAILURES
        failing_for = result.ended_at - max(since, endpoint.breaker_closed_at or since)
        if endpoint.kind == EndpointKind.PUSH:  # A consumer that is down pulls nothing, and so needs no breaker.
            self._opens_breaker |= timedelta(0) < settings.breaker_after <= failing_for

    def apply(self, tx: Transaction) -> None:
        """Close or open the circuit breaker, alert and disable the endpoint, as far as the results call for that."""
        was_open, is_enabled = self.before.breaker_opened_at, not cancel_reason(self.before)
        if self._succeeded and was_open:
            breaker.close_breaker(tx, endpoint := self._load(tx))
            backlog_changes.release_retries(tx, endpoint)
        # A disabled endpoint gets no real message even if a test passes, so its outage goes on.
        if self._succeeded and is_enabled and self.before.outage_since:
            _announce_recovery(tx, self._load(tx))
        if is_enabled and self._disable_as:
            lifecycle.disable(tx, None, self.before.id, self._disable_as)
        elif is_enabled and self._opens_breaker and not was_open:
            breaker.open_breaker(tx, endpoint := self._load(tx))
            if not endpoint.outage_since:
                _announce_outage(tx, endpoint)

    def _load(self, tx: Transaction) -> Endpoint:
        return find(tx, Endpoint, None, self.before.id)


def _announce_outage(tx: Transaction, endpoint: Endpoint) -> None:
    endpoint.outage_since = endpoint.failing_since
    _alert(tx, Alert.ENDPOINT_FAILING, endpoint, error_code=endpoint.error_code, status_code=endpoint.status_code)


def _announce_recovery(tx: Transaction, endpoint: Endpoint) -> None:
    _alert(tx, Alert.ENDPOINT_RECOVERED, endpoint)
    endpoint.outage_since = None


def _alert(tx: Transaction, alert: Alert, endpoint: Endpoint, **more: object) -> None:
    since = endpoint.outage_since and rfc3339(endpoint.outage_since)
    raise_alerts(tx, alert, [{"tenant": endpoint.tenant, "endpoint_id": endpoint.id, "failing_since": since, **more}])
