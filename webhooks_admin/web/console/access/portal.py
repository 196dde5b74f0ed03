"""The views through which a customer enters the portal."""

from datetime import timedelta

from pyramid.httpexceptions import HTTPSeeOther
from pyramid.response import Response
from pyramid.security import NO_PERMISSION_REQUIRED, remember
from pyramid.view import view_config

from ....access import portal_links
from ...request import Request
from ..layout.answers import Answer
from ..layout.error_pages import bad_link


@view_config(
    route_name="portal_enter", request_method="GET", permission=NO_PERMISSION_REQUIRED, renderer="error.jinja2"
)
def enter(request: Request) -> Answer:
    """Move the link token from the URL into a cookie and redirect, so that no page's URL contains the token."""
    token = request.query("token")
    with request.store.read() as tx:
        if (link := portal_links.live_link_for(tx, token)) is None:
            return bad_link(request, portal_links.link_for(tx, token))
    # The cookie lasts a day longer than the link, so that the portal can tell the customer that the link has expired.
    cookie = remember(request, link.id, token=token, lifetime=link.expires_at - tx.now + timedelta(days=1))
    return HTTPSeeOther(request.route_path("endpoints", area=f"portal/{link.id}/"), headers=cookie)


@view_config(route_name="portal_home", request_method="GET", permission="view")
def home(request: Request) -> Response:
    return HTTPSeeOther(request.path_to("endpoints"))
