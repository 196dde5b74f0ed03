"""The first page: is it us or them?"""

from pyramid.config import Configurator


def includeme(config: Configurator) -> None:
    config.add_route("overview", "/")
