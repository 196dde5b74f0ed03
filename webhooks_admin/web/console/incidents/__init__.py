"""The operators' pages that stop messages which should never have been published: freezes and retractions."""

from pyramid.config import Configurator
from pyramid.events import BeforeRender

from .freeze_banners import add_freeze_banners


def includeme(config: Configurator) -> None:
    config.add_subscriber(add_freeze_banners, BeforeRender)
    config.add_route("freeze_new", "/freezes/new")
    config.add_route("freeze_lift", "/freezes/{id}/lift")
    config.add_route("retractions", "/retractions")
    # This route must come before `/retractions/{id}`, which would match `new` as an id.
    config.add_route("retraction_new", "/retractions/new")
    config.add_route("retraction", "/retractions/{id}")
    config.add_route("retraction_undo", "/retractions/{id}/undo")
    config.add_route("retraction_sent", "/retractions/{id}/already-sent")
    config.add_route("retraction_sent_csv", "/retractions/{id}/already-sent.csv")
