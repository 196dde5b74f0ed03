"""The JSON API under /api/v1, and the routes under /pull for the consumers of pull endpoints."""

from pyramid.config import Configurator
from pyramid.security import NO_PERMISSION_REQUIRED
from pyramid.tweens import EXCVIEW

from ...publishing.group_commit import GroupCommit
from ...pulling.waiting import WaitingPulls
from .operations import BASE
from .reference import Reference
from .resources import (
    audit,
    deliveries,
    endpoints,
    event_types,
    incidents,
    messages,
    pulling,
    recoveries,
    redeliveries,
    tenants,
    usage,
)

# Routes are tried in order, so the publishing routes come first for speed.
RESOURCES = [
    module.resource
    for module in (
        messages,
        pulling,
        endpoints,
        deliveries,
        redeliveries,
        recoveries,
        incidents,
        event_types,
        tenants,
        usage,
        audit,
    )
]


def includeme(config: Configurator) -> None:
    config.add_tween(f"{__name__}.problems.problem_tween", under=EXCVIEW)
    config.registry.group_commit = GroupCommit(config.registry.runtime.store)
    config.registry.waiting_pulls = WaitingPulls(config.registry.runtime.store)
    operations = [operation for resource in RESOURCES for operation in resource.operations]
    bases = {operation.path: operation.base for operation in operations} | {"/openapi.json": BASE, "/docs": BASE}
    for path, base in bases.items():
        config.add_route(f"api:{path}", base + path + "{slash:/?}")
    for operation in operations:
        config.add_view(
            operation.handler,
            route_name=f"api:{operation.path}",
            request_method=operation.method,
            permission=operation.permission,
            slots=operation.slots,
            mapper=operation.mapper,
            require_csrf=False,  # the API ignores cookies, so another site cannot forge a request
        )
    reference = Reference(RESOURCES)
    for path, view in (("/openapi.json", reference.description), ("/docs", reference.page)):
        config.add_view(view, route_name=f"api:{path}", request_method="GET", permission=NO_PERMISSION_REQUIRED)
