"""Redeliver failed since…: the preview, the progress and past runs."""

from datetime import timedelta

from pyramid.httpexceptions import HTTPSeeOther
from pyramid.response import Response
from pyramid.view import view_config

from ....scheduling.gate import Gate
from ....services.endpoints import listing
from ....services.lookup import find, find_endpoint
from ....services.recovery import bulk_redelivery
from ....services.recovery.missed import outage_start
from ....services.recovery.selection import Selection
from ....services.reports import diagnosis
from ....storage.models import Endpoint, Redelivery
from ...request import Request
from ..forms import Form, Schema, Values, nodes
from ..layout.answers import Answer, Context, redirect
from ..layout.formatting import utc

_AGES = {"Last hour": "1h", "Last 24 hours": "24h", "Last 7 days": "7d", "Last 30 days": "30d"}


class Period(Schema):
    since = nodes.Instant(
        title="Created since (UTC)",
        description="A time such as 2026-11-07 14:30, or an age such as 24h.",
        missing=nodes.REQUIRED,
    )
    until = nodes.Instant(title="Created before (UTC)", description="Leave blank for now.")
    include_cancelled = nodes.Checkbox(
        title="Include cancelled", description="Those that were cancelled because the endpoint was disabled."
    )


@view_config(
    route_name="endpoint_redeliver", request_method=("GET", "POST"), permission="change", renderer="redeliver.jinja2"
)
def redeliver(request: Request) -> Answer:
    """GET previews the selection in the query; POST starts the one that was previewed."""
    with request.store.read() as tx:
        endpoint = find_endpoint(tx, request.tenant, request.matchdict["id"])
        outage = outage_start(tx, endpoint.id)
        runs = bulk_redelivery.list_redeliveries(tx, None, endpoint.id, limit=10)
    presets = {"Start of this outage": utc(outage), **_AGES} if outage else _AGES
    form = Form(Period(), request)

    def start(values: Values) -> Response:
        with request.write() as tx:
            run = bulk_redelivery.start(tx, request.tenant, endpoint.id, Selection(**values))
        return HTTPSeeOther(request.path_to("redelivery", run.id))

    def preview(values: Values) -> Values:
        selection = Selection(**values)
        with request.store.read() as tx:
            counts = bulk_redelivery.preview(tx, request.tenant, endpoint.id, selection, even_if_disabled=True)
            throttle = Gate(endpoint, tx.settings).throttle
        takes = throttle.time_to_send(counts.queued)
        quick = takes is not None and takes < timedelta(seconds=1)
        return {"selection": selection, "counts": counts, "limit": throttle.limit, "takes": takes, "quick": quick}

    if started := form.submit(start):
        return started
    first = {"since": utc(outage) if outage else "24h", "include_cancelled": "true"}
    asked = request.GET if "since" in request.GET else first
    shown = None if request.method == "POST" else form.read(asked.items(), preview)
    return {"endpoint": endpoint, "form": form, "presets": presets, "preview": shown, "runs": runs}


@view_config(route_name="redeliveries", request_method="GET", permission="view", renderer="redeliveries.jinja2")
def list_redeliveries(request: Request) -> Context:
    with request.store.read() as tx:
        only = (
            find(tx, Endpoint, request.tenant, request.query("endpoint_id")).id
            if request.query("endpoint_id")
            else None
        )
        page = bulk_redelivery.list_redeliveries(tx, request.tenant, only, request.query("cursor"))
        endpoints = listing.endpoints_by_id(tx, [run.endpoint_id for run in page.items])
    return {"page": page, "endpoints": endpoints}


@view_config(route_name="redelivery", request_method="GET", permission="view", renderer="redelivery.jinja2")
def show(request: Request) -> Context:
    with request.store.read() as tx:
        run = find(tx, Redelivery, request.tenant, request.matchdict["id"])
        endpoint = find(tx, Endpoint, request.tenant, run.endpoint_id)
        progress = diagnosis.progress_of(tx, run)
        takes = Gate(endpoint, tx.settings).throttle.time_to_send(progress.under_way)
    return {"run": run, "endpoint": endpoint, "progress": progress, "takes": takes}


@view_config(route_name="redelivery_stop", request_method="POST", permission="change")
def stop(request: Request) -> Response:
    with request.write() as tx:
        run = bulk_redelivery.stop(tx, request.tenant, request.matchdict["id"])
    return redirect(
        request, request.path_to("redelivery", run.id), "Nothing more is queued. What is queued will still be sent."
    )
