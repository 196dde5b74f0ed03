"""The first page: is it us or them?"""

from pyramid.config import Configurator

from ....tasks.probe import QueueProbe


def includeme(config: Configurator) -> None:
    config.registry.queue_probe = QueueProbe(config.registry.runtime.queue)
    config.add_route("overview", "/")
    config.add_route("dismiss", "/dismiss")
