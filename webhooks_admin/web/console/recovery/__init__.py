"""The pages that resend deliveries in bulk: a redelivery run covers one endpoint, and a recovery covers many."""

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
    # This route must come before `/recoveries/{id}`, which would match `new` as an id.
    config.add_route("recovery_new", "/recoveries/new")
    config.add_route("recovery", "/recoveries/{id}")
    config.add_route("recovery_cancel", "/recoveries/{id}/cancel")
