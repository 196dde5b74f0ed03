"""The console's home page, which shows whether anything is wrong with this service or with the receivers."""

from pyramid.config import Configurator

from ....tasks.probe import QueueProbe


def includeme(config: Configurator) -> None:
    config.registry.queue_probe = QueueProbe(config.registry.runtime.queue)
    config.add_route("overview", "/")
    config.add_route("missed", "/missed")
    config.add_route("dismiss", "/dismiss")
