"""The pages for messages, deliveries and attempts, with their filters, CSV exports and search."""

from pyramid.config import Configurator

from ..routing import add_shared_route


def includeme(config: Configurator) -> None:
    add_shared_route(config, "search", "/search")
    add_shared_route(config, "messages", "/messages")
    add_shared_route(config, "message", "/messages/{id}")
    add_shared_route(config, "message_payload", "/messages/{id}/payload")
    add_shared_route(config, "message_redeliver", "/messages/{id}/redeliver")
    config.add_route("message_erase", "/messages/{id}/erase-payload")
    add_shared_route(config, "deliveries", "/deliveries")
    add_shared_route(config, "deliveries_csv", "/deliveries.csv")
    add_shared_route(config, "delivery", "/deliveries/{id}")
    add_shared_route(config, "delivery_redeliver", "/deliveries/{id}/redeliver")
    add_shared_route(config, "delivery_retry_now", "/deliveries/{id}/retry-now")
    add_shared_route(config, "delivery_cancel", "/deliveries/{id}/cancel")
    add_shared_route(config, "attempts", "/attempts")
    add_shared_route(config, "attempts_csv", "/attempts.csv")
