"""Works out the limits that apply to a tenant, from its plan and the settings."""

from datetime import timedelta
from typing import NamedTuple

from ..db.models import Tenant
from ..settings import Settings


class Limits(NamedTuple):
    """The limits in force for a tenant, named like the fields of its plan. A rate of 0 means no limit."""

    publish_limit_per_minute: int
    rate_limit_per_minute: int
    max_endpoints: int
    payload_retention: timedelta


def limits_of(tenant: Tenant, settings: Settings) -> Limits:
    publish_limit = tenant.publish_limit_per_minute
    return Limits(
        settings.publish_limit_per_minute if publish_limit is None else publish_limit,
        settings.rate_limit(tenant.id, tenant.rate_limit_per_minute),
        tenant.max_endpoints or settings.max_endpoints_per_tenant,
        payload_retention(tenant.payload_retention, settings),
    )


def payload_retention(planned_seconds: int | None, settings: Settings) -> timedelta:
    """Return how long payloads are kept for a tenant whose plan has this `payload_retention`."""
    retention = settings.payload_retention if planned_seconds is None else timedelta(seconds=planned_seconds)
    return min(retention, settings.history_retention)
