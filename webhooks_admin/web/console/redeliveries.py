"""Redeliver failed since…: the preview, the progress and past runs."""

from datetime import timedelta

from pyramid.response import Response

from ...rules.times import parse_instant
from ...scheduling.gate import Gate
from ...services.endpoints import listing
from ...services.lookup import find, find_endpoint
from ...services.recovery import bulk_redelivery
from ...services.recovery.bulk_redelivery import Selection
from ...services.recovery.missed import outage_start
from ...services.reports import diagnosis
from ...storage.models import Endpoint, Redelivery
from .forms import Form, Values, text, tick
from .routing import Pages
from .templates import utc
from .visit import Visit

pages = Pages()

_AGES = {"Last hour": "1h", "Last 24 hours": "24h", "Last 7 days": "7d", "Last 30 days": "30d"}


@pages.form("endpoint_redeliver", "/endpoints/{id}/redeliver", portal=True)
def redeliver(visit: Visit) -> Response:
    """GET previews the selection in the query; POST starts the one that was previewed."""
    with visit.read() as tx:
        endpoint = find_endpoint(tx, visit.tenant, visit.id)
        outage = outage_start(tx, endpoint.id)
        runs = bulk_redelivery.list_redeliveries(tx, None, endpoint.id, limit=10)
    presets = {"Start of this outage": utc(outage), **_AGES} if outage else _AGES
    form = Form(
        text("since", "Created since (UTC)", "A time such as 2026-11-07 14:30, or an age such as 24h.", required=True),
        text("until", "Created before (UTC)", "Leave blank for now."),
        tick("include_cancelled", "Include cancelled", "Those that were cancelled because the endpoint was disabled."),
    )

    def selected(values: Values) -> Selection:
        until = parse_instant(values["until"], "until", tx.now) if values["until"] else None
        return Selection(parse_instant(values["since"], "since", tx.now), until, values["include_cancelled"])

    def start(values: Values) -> Response:
        with visit.write() as tx:
            run = bulk_redelivery.start(tx, visit.tenant, endpoint.id, selected(values))
        return visit.redirect(visit.url("redelivery", run.id))

    def preview(values: Values) -> Values:
        selection = selected(values)
        with visit.read() as tx:
            counts = bulk_redelivery.preview(tx, visit.tenant, endpoint.id, selection, even_if_disabled=True)
            throttle = Gate(endpoint, tx.settings).throttle
        takes = throttle.time_to_send(counts.queued)
        quick = takes is not None and takes < timedelta(seconds=1)
        return {"selection": selection, "counts": counts, "limit": throttle.limit, "takes": takes, "quick": quick}

    if started := form.submit(visit, start):
        return started
    first = {"since": utc(outage) if outage else "24h", "include_cancelled": "true"}
    shown = (
        None
        if visit.posted
        else form.take(visit, visit.request.GET if "since" in visit.request.GET else first, preview)
    )
    return visit.render(
        "redeliver", form.status, endpoint=endpoint, form=form, presets=presets, preview=shown, runs=runs
    )


@pages.show("redeliveries", "/redeliveries", portal=True)
def list_redeliveries(visit: Visit) -> Response:
    with visit.read() as tx:
        only = find(tx, Endpoint, visit.tenant, visit.query("endpoint_id")).id if visit.query("endpoint_id") else None
        page = bulk_redelivery.list_redeliveries(tx, visit.tenant, only, visit.query("cursor"))
        endpoints = listing.endpoints_by_id(tx, [run.endpoint_id for run in page.items])
    return visit.render("redeliveries", page=page, endpoints=endpoints)


@pages.show("redelivery", "/redeliveries/{id}", portal=True)
def show(visit: Visit) -> Response:
    with visit.read() as tx:
        run = find(tx, Redelivery, visit.tenant, visit.id)
        endpoint = find(tx, Endpoint, visit.tenant, run.endpoint_id)
        progress = diagnosis.progress_of(tx, run)
        takes = Gate(endpoint, tx.settings).throttle.time_to_send(progress.under_way)
    return visit.render("redelivery", run=run, endpoint=endpoint, progress=progress, takes=takes)


@pages.button("redelivery_stop", "/redeliveries/{id}/stop", portal=True)
def stop(visit: Visit) -> Response:
    with visit.write() as tx:
        run = bulk_redelivery.stop(tx, visit.tenant, visit.id)
    return visit.redirect(visit.url("redelivery", run.id), "Nothing more is queued. What is queued will still be sent.")
