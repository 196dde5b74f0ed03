"""Serves /healthz and /readyz for load balancers and supervisors. They need no key, so they reveal no details."""

import logging

from pyramid.config import Configurator
from pyramid.request import Request
from pyramid.response import Response
from pyramid.security import NO_PERMISSION_REQUIRED

from ..db.upkeep.schema import check_schema
from ..errors import Refused

log = logging.getLogger(__name__)


def includeme(config: Configurator) -> None:
    # /healthz takes no request slot, because the process is alive even while every slot waits for the database.
    for name, view, slots in (("healthz", healthz, "none"), ("readyz", readyz, "readiness")):
        config.add_route(name, f"/{name}")
        config.add_view(view, route_name=name, request_method="GET", permission=NO_PERMISSION_REQUIRED, slots=slots)


def healthz(request: Request) -> Response:
    return plain_text("ok")


def readyz(request: Request) -> Response:
    """Answer 200 if the database is migrated and writable. The queue is not checked: publishing works without it."""
    try:
        with request.store.read() as tx:
            check_schema(request.store.database, tx.connection)
            request.store.database.check_writable(tx.connection)
    except Refused as refusal:
        log.warning("Not ready: %s", refusal)
        return plain_text(
            "The database cannot be reached, is read-only, is full or is not migrated; see `webhooks-admin doctor`.",
            503,
        )
    return plain_text("ok")


def plain_text(line: str, status: int = 200) -> Response:
    return Response(f"{line}\n", status=status, content_type="text/plain", cache_control="no-store")
