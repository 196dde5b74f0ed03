"""Enable, disable, pause, resume, retry now and delete."""

from pyramid.response import Response

from ...services.endpoints import lifecycle
from ...services.lookup import find_endpoint
from ...services.recovery.missed import count_missed
from .routing import Pages
from .templates import counted
from .visit import Visit

pages = Pages()


@pages.button("endpoint_enable", "/endpoints/{id}/enable", portal=True)
def enable(visit: Visit) -> Response:
    with visit.write() as tx:
        endpoint = lifecycle.enable(tx, visit.tenant, visit.id)
        missed = count_missed(tx, endpoint.id, cap=1)
    if missed:
        notice = "The endpoint is enabled. What it missed is not resent until you redeliver it."
        return visit.redirect(visit.url("endpoint_redeliver", endpoint.id), notice)
    return visit.redirect(visit.url("endpoint", endpoint.id), "The endpoint is enabled.")


@pages.form("endpoint_disable", "/endpoints/{id}/disable", portal=True)
def disable(visit: Visit) -> Response:
    if not visit.posted:
        consequence = (
            "Its waiting deliveries are cancelled, and so are new ones until it is enabled. "
            "They can be redelivered later. To hold them without cancelling, pause it instead."
        )
        return _confirm(visit, "Disable", consequence)
    with visit.write() as tx:
        endpoint = lifecycle.disable(tx, visit.tenant, visit.id)
    return visit.redirect(visit.url("endpoint", endpoint.id), "The endpoint is disabled.")


@pages.button("endpoint_pause", "/endpoints/{id}/pause", portal=True)
def pause(visit: Visit) -> Response:
    with visit.write() as tx:
        endpoint = lifecycle.pause(tx, visit.tenant, visit.id)
    return visit.redirect(visit.url("endpoint", endpoint.id), "The endpoint is paused.")


@pages.button("endpoint_resume", "/endpoints/{id}/resume", portal=True)
def resume(visit: Visit) -> Response:
    with visit.write() as tx:
        endpoint = lifecycle.resume(tx, visit.tenant, visit.id)
    return visit.redirect(visit.url("endpoint", endpoint.id), "The endpoint is resumed.")


@pages.button("endpoint_retry_now", "/endpoints/{id}/retry-now", portal=True)
def retry_now(visit: Visit) -> Response:
    with visit.write() as tx:
        count = lifecycle.retry_now(tx, visit.tenant, visit.id)
    notice = f"{counted(count, 'delivery is', 'deliveries are')} due now." if count else "No delivery awaits a retry."
    return visit.redirect(visit.url("endpoint", visit.id), notice)


@pages.form("endpoint_delete", "/endpoints/{id}/delete", portal=True)
def delete(visit: Visit) -> Response:
    if not visit.posted:
        consequence = "Its waiting deliveries are cancelled and its secret is erased, for good. Its history is kept."
        return _confirm(visit, "Delete", consequence)
    with visit.write() as tx:
        endpoint = lifecycle.delete(tx, visit.tenant, visit.id)
    tenant = None if visit.portal else endpoint.tenant
    return visit.redirect(visit.url("endpoints", tenant=tenant), "The endpoint was deleted.")


def _confirm(visit: Visit, verb: str, consequence: str) -> Response:
    with visit.read() as tx:
        endpoint = find_endpoint(tx, visit.tenant, visit.id)
    back = visit.url("endpoint", endpoint.id)
    return visit.confirm(f"{verb} this endpoint?", consequence, f"{verb} endpoint", back, endpoint.url)
