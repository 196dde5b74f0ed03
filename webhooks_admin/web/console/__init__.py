"""The operators' console at `/`, and the customer portal at `/portal`, which shows the same pages for one tenant.

Each subpackage of pages adds its routes in its `includeme` and declares its views with `view_config`. The shared code
is in `forms/`, `layout/`, `routing` and `safeguards`.
"""

from pyramid.config import Configurator


def includeme(config: Configurator) -> None:
    config.include(".safeguards")
    config.include(".layout")
    for package in ("overview", "access", "tenants", "endpoints", "event_types", "history", "recovery", "incidents"):
        config.include(f".{package}")
    settings = config.registry.runtime.store.settings
    optional = {
        ".framing": settings.portal_frame_origins,
        ".event_types.public": settings.public_catalogue,
        ".mail": settings.smtp_url,
        ".single_sign_on": settings.oidc_issuer,
    }
    for module, wanted in optional.items():
        if wanted:
            config.include(module)
    config.scan(ignore=list(optional))
