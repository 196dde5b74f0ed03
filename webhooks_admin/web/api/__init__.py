"""The JSON API under /api/v1."""

from pyramid.config import Configurator
from pyramid.security import NO_PERMISSION_REQUIRED
from pyramid.tweens import EXCVIEW

from ...publishing.group_commit import GroupCommit
from .operations import BASE
from .reference import Reference
from .resources import deliveries, endpoints, event_types, incidents, messages, recoveries, redeliveries, tenants, usage

# Routes are tried in order, so the publishing routes come first for speed.
RESOURCES = [
    module.resource
    for module in (messages, endpoints, deliveries, redeliveries, recoveries, incidents, event_types, tenants, usage)
]


def includeme(config: Configurator) -> None:
    config.add_tween(f"{__name__}.problems.problem_tween", under=EXCVIEW)
    config.registry.group_commit = GroupCommit(config.registry.runtime.store)
    operations = [operation for resource in RESOURCES for operation in resource.operations]
    for path in (*dict.fromkeys(operation.path for operation in operations), "/openapi.json", "/docs"):
        config.add_route(f"api:{path}", BASE + path + "{slash:/?}")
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
