"""Resending in bulk what was missed."""

from pyramid.config import Configurator

from ..routing import add_shared_route


def includeme(config: Configurator) -> None:
    add_shared_route(config, "endpoint_redeliver", "/endpoints/{id}/redeliver")
    add_shared_route(config, "redeliveries", "/redeliveries")
    add_shared_route(config, "redelivery", "/redeliveries/{id}")
    add_shared_route(config, "redelivery_stop", "/redeliveries/{id}/stop")
