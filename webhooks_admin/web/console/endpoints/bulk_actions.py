"""Pauses, resumes, enables or disables the endpoints that are ticked in the list."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from pyramid.view import view_config

from ....db.lookup import find_endpoint
from ....db.models import Endpoint
from ....db.paging import MAX_PAGE_SIZE
from ....db.store import Transaction
from ....endpoints import lifecycle
from ....errors import Forbidden, Invalid, NotFound
from ....presentation.quantities import counted
from ...request import Request
from ..layout.answers import Answer, next_page, redirect


class Switch(NamedTuple):
    """A bulk action: the function that applies it, whether an endpoint needs it, and the words for the result."""

    service: Callable[[Transaction, str | None, str], Endpoint]
    needed: Callable[[Endpoint], bool]
    done: str
    unchanged: str
    advice: str = ""


_NOT_FOUND = "not found"
_FORBIDDEN = "left stopped, because only the provider can restart an endpoint that the provider stopped"
_SWITCHES = {
    "pause": Switch(lifecycle.pause, lambda endpoint: not endpoint.paused, "paused", "paused already"),
    "resume": Switch(lifecycle.resume, lambda endpoint: endpoint.paused, "resumed", "not paused"),
    "disable": Switch(lifecycle.disable, lambda endpoint: endpoint.enabled, "disabled", "disabled already"),
    "enable": Switch(
        lifecycle.enable,
        lambda endpoint: not endpoint.enabled,
        "enabled",
        "not disabled",
        "What was missed is not resent until you redeliver it.",
    ),
}


@view_config(
    route_name="endpoints_switch", request_method="POST", permission="change", renderer="disable_several.jinja2"
)
def switch_several(request: Request) -> Answer:
    """Apply the chosen action to every ticked endpoint, asking for confirmation before disabling.

    The "All on this page" checkbox sends many ids in one space-separated value. The `next` query parameter is the URL
    of the filtered list to return to.
    """
    back = next_page(request, "endpoints")
    ids = list(dict.fromkeys(" ".join(request.POST.getall("ids")).split()))
    switch = _SWITCHES.get(request.POST.get("switch", ""))
    if not ids or switch is None:
        return redirect(request, back, "Nothing was changed: tick some endpoints, then choose what to do.")
    if len(ids) > MAX_PAGE_SIZE:
        raise Invalid("endpoints", f"at most {MAX_PAGE_SIZE} can be changed at once.")
    if switch is _SWITCHES["disable"] and "confirmed" not in request.POST:
        return {"endpoints": _existing_endpoints(request, ids), "back": back}
    results = Counter(_switch_one(request, switch, endpoint_id) for endpoint_id in ids)
    told = [
        f"{counted(count, 'endpoint was', 'endpoints were')} {result}."
        for result in (switch.done, switch.unchanged, _FORBIDDEN, _NOT_FOUND)
        if (count := results[result])
    ]
    return redirect(request, back, " ".join([*told, switch.advice if results[switch.done] else ""]).strip())


def _switch_one(request: Request, switch: Switch, endpoint_id: str) -> str:
    """Apply the action to one endpoint, and return words that describe the result.

    Each endpoint gets its own transaction, so that no endpoint stays locked while the others are changed.
    """
    try:
        with request.write() as tx:
            needed = switch.needed(find_endpoint(tx, request.tenant, endpoint_id, lock=True))
            # Pause or disable even an endpoint that is stopped already: if an operator does so, the customer cannot
            # undo it.
            if needed or switch.service in (lifecycle.pause, lifecycle.disable):
                switch.service(tx, request.tenant, endpoint_id)
    except Forbidden:
        return _FORBIDDEN
    except NotFound:
        return _NOT_FOUND
    return switch.done if needed else switch.unchanged


def _existing_endpoints(request: Request, ids: list[str]) -> list[Endpoint]:
    found = []
    with request.store.read() as tx:
        for endpoint_id in ids:
            with suppress(NotFound):
                found.append(find_endpoint(tx, request.tenant, endpoint_id))
    return found
