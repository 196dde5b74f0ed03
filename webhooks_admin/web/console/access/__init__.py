"""The pages for logging in, and for managing operators, API keys, portal links and the audit log."""

from pyramid.config import Configurator

from ...request import LINK_ID


def includeme(config: Configurator) -> None:
    config.add_route("login", "/login")
    config.add_route("logout", "/logout")
    config.add_route("password", "/password")
    config.add_route("operators", "/operators")
    config.add_route("operator_new", "/operators/new")
    config.add_route("operator_password", "/operators/{id}/password")
    config.add_route("operator_role", "/operators/{id}/role")
    config.add_route("operator_remove", "/operators/{id}/remove")
    config.add_route("api_keys", "/keys")
    config.add_route("api_key_new", "/keys/new")
    config.add_route("api_key_revoke", "/keys/{id}/revoke")
    config.add_route("api_key_keep", "/keys/{id}/keep")
    config.add_route("audit", "/audit")
    config.add_route("audit_csv", "/audit.csv")
    config.add_route("portal_link", "/tenants/portal-link")
    config.add_route("portal_links", "/tenants/portal-links")
    config.add_route("portal_link_end", "/tenants/portal-links/end")
    config.add_route("portal_links_end", "/tenants/portal-links/end-all")
    config.add_route("portal_enter", "/portal/enter")
    config.add_route("portal_home", "/portal{link:/" + LINK_ID + "/?}")
