"""The operators' console at `/`, and the same pages for one tenant's customers at `/portal`."""

from datetime import timedelta

from pyramid.config import Configurator

from ...resources import folder
from . import (
    alerts,
    api_keys,
    attempts,
    audit,
    deliveries,
    endpoint_forms,
    endpoint_switches,
    endpoints,
    event_types,
    failures,
    login,
    messages,
    operators,
    overview,
    portal,
    redeliveries,
    search,
    secrets,
    tenants,
)

# Routes are tried in order, so /endpoints/new comes before /endpoints/{id}.
_MODULES = (
    *(overview, login, portal, search, tenants, alerts, audit, operators, api_keys, event_types),
    *(endpoint_forms, endpoints, endpoint_switches, secrets, redeliveries, messages, deliveries, attempts),
)


def includeme(config: Configurator) -> None:
    for module in _MODULES:
        module.pages.add_to(config)
    config.add_static_view("static/deform", "deform:static/css", cache_max_age=timedelta(days=1))
    config.add_static_view("static", str(folder("static")), cache_max_age=timedelta(days=1))
    config.include(failures)
