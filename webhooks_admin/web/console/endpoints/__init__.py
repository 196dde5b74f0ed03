"""The pages for endpoints, for alert endpoints (the endpoints of the tenant `_system`), and for erasing a tenant."""

from pyramid.config import Configurator
from pyramid.events import BeforeRender

from ..routing import add_shared_route
from .conditions import add_conditions


def includeme(config: Configurator) -> None:
    config.add_subscriber(add_conditions, BeforeRender)
    config.add_route("tenant_erase", "/tenants/erase")
    config.add_route("alerts", "/alerts")
    config.add_route("alert_new", "/alerts/new")
    add_shared_route(config, "endpoints", "/endpoints")
    # These two routes must come before `/endpoints/{id}`, which would match `new` and `switch` as ids.
    add_shared_route(config, "endpoint_new", "/endpoints/new")
    add_shared_route(config, "endpoints_switch", "/endpoints/switch")
    add_shared_route(config, "endpoint", "/endpoints/{id}")
    add_shared_route(config, "endpoint_edit", "/endpoints/{id}/edit")
    add_shared_route(config, "endpoint_test", "/endpoints/{id}/test")
    add_shared_route(config, "endpoint_secret", "/endpoints/{id}/secret")
    add_shared_route(config, "endpoint_rotate", "/endpoints/{id}/rotate-secret")
    add_shared_route(config, "endpoint_pull_token", "/endpoints/{id}/rotate-pull-token")
    add_shared_route(config, "endpoint_enable", "/endpoints/{id}/enable")
    add_shared_route(config, "endpoint_disable", "/endpoints/{id}/disable")
    add_shared_route(config, "endpoint_pause", "/endpoints/{id}/pause")
    add_shared_route(config, "endpoint_resume", "/endpoints/{id}/resume")
    add_shared_route(config, "endpoint_retry_now", "/endpoints/{id}/retry-now")
    add_shared_route(config, "endpoint_delete", "/endpoints/{id}/delete")
