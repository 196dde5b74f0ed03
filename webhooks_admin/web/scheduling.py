"""Makes every view wait for a request slot, so that no tenant and no kind of request can take the whole web process.

A view names its pool with the option `slots`. Publishing, pulling and the readiness probe have pools of their own.
Every view that names none, including the views of included modules, uses the pool `shared`. Static files need no slot.
"""

from collections.abc import Hashable
from typing import Any

from pyramid.config import Configurator
from pyramid.response import Response
from pyramid.security import NO_PERMISSION_REQUIRED
from pyramid.static import static_view
from pyramid.viewderivers import INGRESS

from ..errors import Unavailable
from ..request_slots import RequestSlot, SlotPool, TooManyWaiting
from .request import Request
from .view_wrapping import View, wrap_streamed_body

SHARED_SLOTS, SHARED_SLOTS_PER_TENANT = 4, 2


class Busy(Unavailable):
    """Refuses a request because too many requests of the same tenant are waiting for a slot."""

    def __init__(self) -> None:
        super().__init__("Too many of your requests are waiting already. Try again in a few seconds.")


def includeme(config: Configurator) -> None:
    for_publishers, for_others = _authentication_pool(), _authentication_pool()
    # Each name has a pool for authenticating the caller and a pool for running the view. The other pools are small
    # enough to leave some of a process's twelve PostgreSQL connections to publishing at all times.
    config.registry.slot_pools = {
        "shared": (for_others, SlotPool(SHARED_SLOTS, per_owner=SHARED_SLOTS_PER_TENANT)),
        "pull": (for_others, SlotPool(2, per_owner=1, max_waiting_per_owner=1000)),
        "publish": (for_publishers, SlotPool(8, per_owner=4, max_waiting_per_owner=1000)),
        "batch": (for_publishers, SlotPool(4, per_owner=3)),
        "readiness": (None, SlotPool(1, per_owner=1)),
    }
    config.add_view_deriver(in_request_slot, under=INGRESS, over=("hiding_secrets", "strict_headers", "secured_view"))


def in_request_slot(view: View, info: Any) -> View:
    """A view deriver that runs the view, and the rendering of its template, in a slot. `slots="none"` turns it off."""
    pool_name = info.options.get("slots") or "shared"
    if pool_name == "none" or isinstance(info.original_view, static_view):
        return view
    authentication, pool = info.registry.slot_pools[pool_name]
    is_error_page = info.exception_only
    needs_identity = not is_error_page and info.options.get("permission") != NO_PERMISSION_REQUIRED

    def scheduled(context: object, request: Request) -> Response:
        # The page that says "busy" must not wait. Nor must a view that another view calls, which has a slot already.
        if request.has_slot or isinstance(context, Busy):
            return view(context, request)
        caller_gone = request.caller_gone
        try:
            if needs_identity:
                # The tenant is not known until a query has found the caller, so that query is shared out by credential.
                with RequestSlot(authentication, _credential(request), caller_gone):
                    owner = _owner(request, request.identity)
            else:
                owner = _owner(request, request.visitor)
            with RequestSlot(pool, owner, caller_gone, resuming=is_error_page):
                request.has_slot = True
                response = view(context, request)
        except TooManyWaiting:
            raise Busy from None
        finally:
            request.has_slot = False
        wrap_streamed_body(response, lambda: RequestSlot(pool, owner, caller_gone, resuming=True))
        return response

    return scheduled


in_request_slot.options = ("slots",)  # type: ignore[attr-defined]


def _authentication_pool() -> SlotPool:
    return SlotPool(2, per_owner=1, max_waiting_per_owner=1000)


def _credential(request: Request) -> str:
    return request.environ.get("HTTP_AUTHORIZATION" if request.in_api else "HTTP_COOKIE", "")


def _owner(request: Request, identity: Any) -> Hashable:
    """Return whose share of the slots the request uses. All unauthenticated requests have one share together.

    A tenant's keys and portal links use the tenant's share, and so does an API call about that tenant with a key for
    all tenants. Any other request uses the share of its operator or key.
    """
    if identity is None:
        return None
    named = request.in_api and request.matchdict and request.matchdict.get("tenant")
    return identity.tenant or named or (request.in_api, identity.name)
