"""The pages that preview, start, list, show and cancel recoveries.

A recovery resends what many endpoints missed, for all tenants or for one tenant.
"""

from datetime import datetime, timedelta

from pyramid.httpexceptions import HTTPSeeOther
from pyramid.response import Response
from pyramid.view import view_config

from ....db.lookup import find
from ....db.models import Recovery
from ....db.store import Transaction
from ....endpoints import listing
from ....installation.workers import live_workers
from ....presentation import wording
from ....protocol.outcomes import ErrorCode
from ....queue.missed import first_hit
from ....recovery import recoveries, scope, waiting
from ....recovery.left_out import left_out, oldest_missed
from ....recovery.scope import Scope
from ....reports import diagnosis
from ....values.names import is_name
from ....values.statuses import RedeliveryStatus
from ....values.times import parse_instant, rfc3339
from ...request import Request
from ..forms import Group, Values, nodes
from ..layout.answers import Answer, Context, redirect
from .cancelling import cancel_notice
from .previewing import Range, preview_or_start

_ERRORS = {code.value: wording.error_title(code, None) for code in ErrorCode} | {"http_status": "A 4xx or 5xx answer"}


class RecoveryRange(Range):
    tenant = nodes.Text(description="Leave blank for all tenants.")
    error_codes = nodes.Checkboxes(
        title="Error codes",
        description="Only endpoints with a delivery whose last error is one of these. All they missed is resent.",
        options=_ERRORS,
        group=Group("Narrow by error code", on_demand=True),
    )


@view_config(route_name="recovery_new", request_method=("GET", "POST"), permission="change", renderer="recover.jinja2")
def recover(request: Request) -> Answer:
    with request.store.read() as tx:
        starts = _starts(request, tx)
        latest = recoveries.list_recoveries(tx, None, limit=1).items

    def preview(values: Values) -> Context:
        asked = _scope(values)
        with request.store.read() as tx:
            counts = scope.preview(tx, asked)
            rest = left_out(tx, asked.since, asked.until, tenant=asked.tenant)
        return {"selection": asked, "counts": counts, "left_out": rest}

    def start(values: Values) -> Response:
        with request.write() as tx:
            return HTTPSeeOther(request.path_to("recovery", recoveries.start(tx, _scope(values)).id))

    page = preview_or_start(request, RecoveryRange(), preview, start, starts)
    if isinstance(page, Response):
        return page
    return {**page, "running": next((one for one in latest if one.status == RedeliveryStatus.RUNNING), None)}


@view_config(route_name="recoveries", request_method="GET", permission="view", renderer="recoveries.jinja2")
def list_recoveries(request: Request) -> Context:
    with request.store.read() as tx:
        page = recoveries.list_recoveries(tx, None, request.query("cursor"), limit=20)
        return {"page": page, "recoveries": [(one, recoveries.facts(tx, one)) for one in page.items]}


@view_config(route_name="recovery", request_method="GET", permission="view", renderer="recovery.jinja2")
def show(request: Request) -> Context:
    unsettled = request.query("show") == "unsettled"
    with request.store.read() as tx:
        recovery = find(tx, Recovery, None, request.matchdict["id"])
        page = recoveries.list_runs(tx, recovery, request.query("cursor"), unsettled=unsettled)
        endpoints = listing.endpoints_by_id(tx, [run.endpoint_id for run in page.items])
        until = None if recovery.open_ended else recovery.until
        rest = left_out(tx, recovery.since, until, tenant=recovery.tenant)
        return {
            "recovery": recovery,
            "left_out": rest,
            "wider": _preview_path(request, recovery, rest.oldest or recovery.since, None),
            "facts": recoveries.facts(tx, recovery, rest.total),
            "failing_runs": waiting.still_failing(tx, page.items),
            "can_take_back": waiting.can_take_back(tx, recovery),
            "again": _preview_path(request, recovery, recovery.since, until),
            "page": page,
            "unsettled": unsettled,
            "endpoints": endpoints,
            "holds_by_endpoint": {key: diagnosis.why_waiting(tx, endpoint) for key, endpoint in endpoints.items()},
            "has_workers": bool(live_workers(tx)),
        }


@view_config(route_name="recovery_cancel", request_method="POST", permission="change")
def cancel(request: Request) -> Response:
    with request.write() as tx:
        recovery = find(tx, Recovery, None, request.matchdict["id"], lock=True)
        unfinished = recoveries.progress(tx, recovery).waiting
        notice = cancel_notice(tx, recovery, unfinished)
        # Cancel may be pressed on an outdated page, and must not mark a recovery that has finished as cancelled.
        if recovery.status == RedeliveryStatus.RUNNING or unfinished:
            recoveries.cancel(tx, None, recovery.id)
    return redirect(request, request.path_to("recovery", recovery.id), notice)


def _scope(values: Values) -> Scope:
    return Scope(values["since"], values["until"], values["tenant"] or None, sorted(values["error_codes"]))


def _starts(request: Request, tx: Transaction) -> dict[str, datetime | None]:
    """Return the start times that the preview page offers, keyed by label, with the default first.

    When the overview detects correlated failures, its links here add the query parameter `failing_since`, and the range
    starts at that outage. The overview's general button also adds `all_missed`, and the range then starts at the outage
    or at the oldest missed delivery, whichever is earlier.
    """
    failing_since, tenant = request.query("failing_since"), request.query("tenant")
    outage = first_hit(tx, parse_instant(failing_since, "failing_since", tx.now)) if failing_since else None
    oldest = oldest_missed(tx, tenant=tenant if is_name(tenant) else None)
    # Use the oldest missed delivery only to make the range longer. Deliveries that are still retrying do not count as
    # missed, so a shorter range could leave them out.
    if oldest and oldest > (outage or tx.now - timedelta(days=1)):
        oldest = None
    if request.query("all_missed"):
        return {"Oldest missed delivery": oldest, "Start of this outage": outage}
    return {"Start of this outage": outage, "Oldest missed delivery": oldest}


def _preview_path(request: Request, recovery: Recovery, since: datetime, until: datetime | None) -> str:
    """Return the URL that previews a new recovery with this recovery's tenant and error codes, for the given range."""
    asked = [("since", rfc3339(since)), ("until", rfc3339(until) if until else ""), ("tenant", recovery.tenant or "")]
    codes = [("error_codes", code) for code in recovery.error_codes]
    # deform needs the `__start__` and `__end__` markers to read several values for one field.
    return request.route_path(
        "recovery_new", _query=[*asked, ("__start__", "error_codes:sequence"), *codes, ("__end__", "")]
    )
