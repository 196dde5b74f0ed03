"""Resending in bulk what was missed: a run for one endpoint, and a recovery for many."""

from pyramid.config import Configurator

from ..routing import add_shared_route


def includeme(config: Configurator) -> None:
    add_shared_route(config, "endpoint_redeliver", "/endpoints/{id}/redeliver")
    add_shared_route(config, "endpoint_replay", "/endpoints/{id}/replay")
    add_shared_route(config, "redeliveries", "/redeliveries")
    add_shared_route(config, "redelivery", "/redeliveries/{id}")
    add_shared_route(config, "redelivery_stop", "/redeliveries/{id}/stop")
    add_shared_route(config, "redelivery_cancel", "/redeliveries/{id}/cancel")
    config.add_route("recoveries", "/recoveries")
    # Routes are tried in order, and the next would take `new` for an id.
    config.add_route("recovery_new", "/recoveries/new")
    config.add_route("recovery", "/recoveries/{id}")
    config.add_route("recovery_cancel", "/recoveries/{id}/cancel")
