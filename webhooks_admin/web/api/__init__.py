"""The JSON API under /api/v1."""

from collections import defaultdict
from collections.abc import Callable

from pyramid.config import Configurator
from pyramid.request import Request
from pyramid.response import Response
from pyramid.security import NO_PERMISSION_REQUIRED
from pyramid.tweens import EXCVIEW

from ...services.publishing.group_commit import GroupCommit
from . import deliveries, endpoints, event_types, messages, redeliveries, tenants
from .operations import BASE, by_method
from .reference import Reference

# Routes are tried in order, so publishing comes first.
RESOURCES = [module.resource for module in (messages, endpoints, deliveries, redeliveries, event_types, tenants)]


def includeme(config: Configurator) -> None:
    config.add_tween(f"{__name__}.problems.problem_tween", under=EXCVIEW)
    config.registry.group_commit = GroupCommit(config.registry.runtime.store)
    views: dict[str, dict[str, Callable[[Request], Response]]] = defaultdict(dict)
    for resource in RESOURCES:
        for operation in resource.operations:
            views[operation.path][operation.method] = operation
    reference = Reference(RESOURCES)
    views["/openapi.json"]["GET"] = reference.description
    views["/docs"]["GET"] = reference.page
    for path, methods in views.items():
        name = f"api:{path}"
        config.add_route(name, BASE + path + "{slash:/?}")
        # No cookie counts here, so there is no request to forge.
        config.add_view(by_method(methods), route_name=name, permission=NO_PERMISSION_REQUIRED, require_csrf=False)
