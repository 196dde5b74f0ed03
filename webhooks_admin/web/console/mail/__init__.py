"""What the console shows of mail to customers, and its test mail. It is included only with `smtp_url`."""

from pyramid.config import Configurator
from pyramid.events import BeforeRender

from .facts import add_mail_facts


def includeme(config: Configurator) -> None:
    if (own := config.registry.runtime.store.own_settings).smtp_url:
        own.mail_sender()  # A web process does not start without it, because the other processes take it from here.
    config.add_subscriber(add_mail_facts, BeforeRender)
    config.add_route("tenant_test_mail", "/tenants/test-mail")
    config.scan()
