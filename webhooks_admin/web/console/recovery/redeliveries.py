"""The pages that preview, start, list, show, stop and cancel redelivery runs.

A redelivery run is a bulk redelivery or a replay to one endpoint.
"""

from collections.abc import Callable
from datetime import datetime

from pyramid.httpexceptions import HTTPSeeOther
from pyramid.response import Response
from pyramid.view import view_config

from ....db.lookup import find, find_endpoint
from ....db.models import Endpoint, Redelivery
from ....db.store import Transaction
from ....endpoints import listing
from ....installation.workers import live_workers
from ....queue.gate import Gate
from ....queue.missed import outage_start
from ....recovery import bulk_redelivery, recoveries, waiting
from ....recovery.left_out import left_out
from ....recovery.selection import Selection
from ....recovery.verdict import facts_of_run
from ....reports import diagnosis
from ...request import Request
from ..endpoints.sending_tests import named_test
from ..forms import Values, nodes
from ..layout.answers import Answer, Context, redirect
from .cancelling import cancel_notice
from .previewing import Range, preview_or_start

_LATEST_RECOVERIES = 5


class MissedRange(Range):
    include_cancelled = nodes.Checkbox(
        title="Include cancelled",
        description="Also resend deliveries that were cancelled because the endpoint was disabled.",
    )


class ReplayRange(Range):
    include_succeeded = nodes.Checkbox(
        title="Include succeeded",
        description="Also resend messages that the receiver accepted, for example if it has lost its data.",
    )


@view_config(
    route_name="endpoint_redeliver", request_method=("GET", "POST"), permission="change", renderer="redeliver.jinja2"
)
def redeliver(request: Request) -> Answer:
    with request.store.read() as tx:
        outage = outage_start(tx, find_endpoint(tx, request.tenant, request.matchdict["id"]).id)
    return _new_run(request, MissedRange(), Selection, outage, include_cancelled="true")


@view_config(
    route_name="endpoint_replay", request_method=("GET", "POST"), permission="change", renderer="redeliver.jinja2"
)
def replay(request: Request) -> Answer:
    return _new_run(request, ReplayRange(), Selection.for_replay, None)


def _new_run(
    request: Request, schema: Range, select: Callable[..., Selection], outage: datetime | None, **defaults: str
) -> Answer:
    with request.store.read() as tx:
        endpoint = find_endpoint(tx, request.tenant, request.matchdict["id"])
        runs = bulk_redelivery.list_redeliveries(tx, None, endpoint.id, limit=10)
        tested = _test_values(request, tx, endpoint)
    gate = Gate(endpoint, request.store.settings)

    def preview(values: Values) -> Context:
        selection = select(**values)
        with request.store.read() as tx:
            counts = bulk_redelivery.preview(tx, request.tenant, endpoint.id, selection, even_if_disabled=True)
            rest = left_out(tx, selection.since, selection.until, endpoint_id=endpoint.id)
        takes = gate.throttle.time_to_send(counts.queued)
        return {"selection": selection, "counts": counts, "takes": takes, "left_out": rest}

    def start(values: Values) -> Response:
        with request.write() as tx:
            run = bulk_redelivery.start(tx, request.tenant, endpoint.id, select(**values))
        return HTTPSeeOther(request.path_to("redelivery", run.id))

    page = preview_or_start(request, schema, preview, start, {"Start of this outage": outage}, **defaults)
    if isinstance(page, Response):
        return page
    return {
        **page,
        **tested,
        "endpoint": endpoint,
        "gate": gate,
        "runs": runs,
        "replay": isinstance(schema, ReplayRange),
    }


def _test_values(request: Request, tx: Transaction, endpoint: Endpoint) -> Context:
    """Return the template variables that show the result of the page's "Test now" button."""
    if not (test := named_test(request, tx, endpoint)):
        return {"test": None}
    return {
        "test": test,
        "test_attempt": diagnosis.last_attempts(tx, [test]).get(test.id),
        "test_hold": Gate(endpoint, tx.settings).hold(tx.now, bypassing=True),
        "no_worker": not (endpoint.is_pull or live_workers(tx)),
    }


@view_config(route_name="redeliveries", request_method="GET", permission="view", renderer="redeliveries.jinja2")
def list_redeliveries(request: Request) -> Context:
    named, cursor = request.query("endpoint_id"), request.query("cursor")
    with request.store.read() as tx:
        only = find(tx, Endpoint, request.tenant, named).id if named else None
        page = bulk_redelivery.list_redeliveries(tx, request.tenant, only, cursor)
        endpoints = listing.endpoints_by_id(tx, [run.endpoint_id for run in page.items])
        with_recoveries = not (request.in_portal or only or cursor)
        latest = recoveries.list_recoveries(tx, None, limit=_LATEST_RECOVERIES).items if with_recoveries else []
        facts = [(recovery, recoveries.facts(tx, recovery)) for recovery in latest]
    return {"page": page, "endpoints": endpoints, "recoveries": facts}


@view_config(route_name="redelivery", request_method="GET", permission="view", renderer="redelivery.jinja2")
def show(request: Request) -> Context:
    with request.store.read() as tx:
        run = find(tx, Redelivery, request.tenant, request.matchdict["id"])
        endpoint = find(tx, Endpoint, request.tenant, run.endpoint_id)
        rest = left_out(tx, run.since, run.until, endpoint_id=endpoint.id)
        return {
            "run": run,
            "facts": facts_of_run(run, is_failing=bool(waiting.still_failing(tx, [run])), left_out=rest.earlier),
            "can_take_back": waiting.can_take_back(tx, run),
            "left_out": rest,
            "endpoint": endpoint,
            "hold": diagnosis.why_waiting(tx, endpoint),
            "takes": Gate(endpoint, tx.settings).throttle.time_to_send(run.all_waiting),
            "has_workers": bool(live_workers(tx)),
        }


@view_config(route_name="redelivery_stop", request_method="POST", permission="change")
def stop(request: Request) -> Response:
    with request.write() as tx:
        run = bulk_redelivery.stop(tx, request.tenant, request.matchdict["id"])
    if run.stop_reason:
        notice = "Nothing more is queued. What is queued will still be sent."
    else:
        notice = "Everything had been queued already, so there was nothing to stop."
    return redirect(request, request.path_to("redelivery", run.id), notice)


@view_config(route_name="redelivery_cancel", request_method="POST", permission="change")
def cancel(request: Request) -> Response:
    with request.write() as tx:
        _, run = bulk_redelivery.locked(tx, request.tenant, request.matchdict["id"])
        notice = cancel_notice(tx, run, run.all_waiting)
        # Cancel may be pressed on an outdated page, and must not mark a redelivery run that has finished as stopped.
        if run.active:
            bulk_redelivery.cancel(tx, request.tenant, run.id)
    return redirect(request, request.path_to("redelivery", run.id), notice)
