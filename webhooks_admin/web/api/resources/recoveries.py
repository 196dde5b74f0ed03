"""The API's routes for recoveries, which resend the deliveries that many endpoints missed in an outage."""

from typing import Annotated

from msgspec import Meta, Struct

from ....db import models
from ....db.lookup import find
from ....protocol.outcomes import ErrorCode
from ....recovery import recoveries, scope
from ..operations import Call, Resource
from ..shapes import NAME_RULE, one_of, shown
from .redeliveries import Arrived, Capped, MissedAgain, Queued, Range, SkippedPruned, Status, TakenBack, Waiting

resource = Resource(
    "Recovery", "A recovery resends the deliveries that endpoints missed in an outage, for all tenants or for one."
)

_RECOVERY = "/recoveries/{id}"

Tenant = Annotated[
    str,
    Meta(description="Recover only this tenant's endpoints. A tenant's key may omit it.", extra_json_schema=NAME_RULE),
]
ErrorCodes = Annotated[
    list[Annotated[str, one_of("ErrorCode", ErrorCode)]],
    Meta(description="Recover only endpoints with a delivery in the range whose last error has one of these codes."),
]


class NewRecovery(Range):
    tenant: Tenant | None = None
    error_codes: ErrorCodes | None = None


class _Counts(Struct, kw_only=True):
    endpoints: Annotated[int, Meta(description="The number of endpoints that the recovery covers.")]
    enabled: Annotated[int, Meta(description="The number of endpoints disabled as `failures` that it enables.")]
    skipped_endpoints: Annotated[
        int,
        Meta(description="The number of endpoints that are skipped because they are disabled as `gone` or `manual`."),
    ]
    retried: Annotated[
        int,
        Meta(
            description="The number of waiting deliveries that it lets go, including those that a circuit breaker held."
        ),
    ]
    queued: Queued
    skipped_pruned: SkippedPruned


class RecoveryDryRun(_Counts, kw_only=True, omit_defaults=True):
    capped: Capped = False


class Recovery(_Counts):
    id: str
    status: Status
    arrived: Arrived
    waiting: Waiting
    missed_again: MissedAgain
    taken_back: TakenBack


@resource.operation(
    "POST", "/recoveries", 202, once=True, conflicts=["tenant_being_erased"], other_answers={RecoveryDryRun: 200}
)
def start_recovery(call: Call, body: NewRecovery) -> Recovery | RecoveryDryRun:
    """Recover from an outage

    This covers each endpoint that has a retrying or a missed delivery in the range. It enables the endpoint if it was
    disabled for failures, retries its waiting deliveries at once, and redelivers its missed deliveries. A key that is
    tied to a tenant recovers only that tenant.
    """
    if body.tenant is not None:
        call.require_sight_of(body.tenant)
    asked = scope.Scope(*body.instants(call), call.caller.tenant or body.tenant, body.error_codes or ())
    if body.dry_run:
        with call.read() as tx:
            return shown(scope.preview(tx, asked), RecoveryDryRun)
    with call.write() as tx:
        return shown(recoveries.progress(tx, recoveries.start(tx, asked)), Recovery)


@resource.operation("GET", _RECOVERY)
def get_recovery(call: Call) -> Recovery:
    """Get a recovery's progress

    `arrived`, `waiting` and `missed_again` count the `retried` deliveries as well as the `queued` ones.
    """
    with call.read() as tx:
        return shown(recoveries.progress(tx, find(tx, models.Recovery, call.caller.tenant, call.id)), Recovery)


@resource.operation("POST", _RECOVERY + "/cancel")
def cancel_recovery(call: Call) -> Recovery:
    """Cancel a recovery

    This stops the recovery. A worker then restores the queued deliveries that had no attempt yet to their earlier
    state. Endpoints that the recovery enabled stay enabled.
    """
    with call.write() as tx:
        recovery = recoveries.cancel(tx, call.caller.tenant, call.id)
    with call.read() as tx:
        return shown(recoveries.progress(tx, recovery), Recovery)
