"""The pages for the catalogue of event types.

A type's name is passed in the query string, because a name such as `..` cannot be used in a URL path.
"""

from pyramid.config import Configurator

from ..routing import add_shared_route


def includeme(config: Configurator) -> None:
    add_shared_route(config, "event_types", "/event-types")
    add_shared_route(config, "event_type", "/event-types/show")
    add_shared_route(config, "verifying", "/event-types/verifying")
    config.add_route("event_type_edit", "/event-types/edit")
    config.add_route("event_type_delete", "/event-types/delete")
