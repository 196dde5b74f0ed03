"""Locks endpoints' rows, which guard their deliveries, and reads what the engine needs of them."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import select

from ..rules.statuses import CancelReason
from ..rules.throttle import Throttle
from ..settings import Settings
from ..storage.models import Endpoint
from ..storage.sql import Keys
from ..storage.store import Transaction


class Target(NamedTuple):
    """Where and how to send. Equal for as long as the endpoint is not edited."""

    id: str
    tenant: str
    url: str
    signing: str
    key_id: str | None
    sealed: bytes
    grace_ends_at: datetime | None


class EndpointState(NamedTuple):
    id: str
    tenant: str
    url: str
    signing: str
    key_id: str | None
    sealed: bytes
    grace_ends_at: datetime | None
    deleted_at: datetime | None
    disabled_at: datetime | None
    paused_at: datetime | None
    rate_limit_per_minute: int | None
    paid_until: datetime | None
    held_until: datetime | None
    consecutive_failures: int
    failing_since: datetime | None
    error_code: str | None
    status_code: int | None

    @property
    def target(self) -> Target:
        return Target._make(self[: len(Target._fields)])

    @property
    def unwanted(self) -> CancelReason | None:
        """Why its deliveries are to be cancelled, if they are."""
        if self.deleted_at:
            return CancelReason.ENDPOINT_DELETED
        return CancelReason.ENDPOINT_DISABLED if self.disabled_at else None

    def throttle(self, settings: Settings) -> Throttle:
        return Throttle(settings.rate_limit(self.rate_limit_per_minute), self.paid_until, self.held_until)


_IDS = Keys("ids")
_STATES = select(*(Endpoint.__table__.c[name] for name in EndpointState._fields)).where(_IDS.hold(Endpoint.id))
_WAITING = _STATES.order_by(Endpoint.id).with_for_update(key_share=True)
_SKIPPING = _STATES.with_for_update(key_share=True, skip_locked=True)


def lock_endpoints(tx: Transaction, endpoint_ids: Iterable[str], *, wait: bool) -> dict[str, EndpointState]:
    """Without `wait`, those that somebody else holds are left out, so that one busy endpoint delays no other."""
    rows = tx.execute(_WAITING if wait else _SKIPPING, _IDS.of(endpoint_ids)).all()
    return {row[0]: EndpointState._make(row) for row in rows}
