"""The pages that list tenants, show one tenant, and edit its name, contacts and limits."""

from pyramid.config import Configurator
from pyramid.events import BeforeRender

from ..routing import add_shared_route
from .names import add_tenant_names


def includeme(config: Configurator) -> None:
    config.add_subscriber(add_tenant_names, BeforeRender)
    config.add_route("tenants", "/tenants")
    # The tenant is named in the query, because a browser would remove the ids `.` and `..` from a path.
    add_shared_route(config, "tenant", "/tenant")
    config.add_route("tenant_edit", "/tenants/edit")
    add_shared_route(config, "usage_csv", "/usage.csv")
