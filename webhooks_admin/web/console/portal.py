"""The way into the customer portal."""

from datetime import timedelta

from pyramid.response import Response

from ...services.access import portal_links
from . import failures
from .routing import Pages
from .visit import PORTAL_COOKIE, Visit

pages = Pages()


@pages.show("enter", "/enter", console=False, portal=True, public=True)
def enter(visit: Visit) -> Response:
    """Moves the token into a cookie, so that it stands in no page's address."""
    token = visit.query("token")
    with visit.read() as tx:
        link = portal_links.link_for(tx, token)
    if link is None or link.expires_at <= tx.now:
        return failures.bad_link(visit, expired=link is not None)
    response = visit.redirect(visit.url("endpoints"))
    # It outlives the link, so that the next click can say that the link has expired.
    visit.set_cookie(response, PORTAL_COOKIE, token, link.expires_at - tx.now + timedelta(days=1))
    return response


@pages.show("home", "", console=False, portal=True)
def home(visit: Visit) -> Response:
    return visit.redirect(visit.url("endpoints"))
