"""Lets operators log in through an OpenID Connect provider. This package is imported only if `oidc_issuer` is set."""

from pyramid.config import Configurator

from ....access import provider_logins
from .provider import Provider


def includeme(config: Configurator) -> None:
    provider_logins.apply_settings(config.registry.runtime.store)
    config.registry.openid_provider = Provider(config.registry.runtime.store.settings)
    config.add_route("oidc_start", "/login/oidc")
    config.add_route("oidc_callback", "/login/oidc/callback")
    config.scan()
