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
from ...request import Request
from ..layout.answers import Answer, next_page, redirect
from ..layout.formatting import counted


class Switch(NamedTuple):
    service: Callable[[Transaction, str | None, str], Endpoint]
    needed: Callable[[Endpoint], bool]
    done: str
    unchanged: str
    advice: str = ""


_NOT_FOUND = "not found"
_FORBIDDEN = "left stopped, since only the provider can undo its own stop"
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
    """One box can hold the ids of a whole page. `next` is the list with its filters."""
    back = next_page(request, "endpoints")
    ids = list(dict.fromkeys(" ".join(request.POST.getall("ids")).split()))
    switch = _SWITCHES.get(request.POST.get("switch", ""))
    if not ids or switch is None:
        return redirect(request, back, "Nothing was changed: tick some endpoints, then choose what to do.")
    if len(ids) > MAX_PAGE_SIZE:
        raise Invalid("endpoints", f"at most {MAX_PAGE_SIZE} can be changed at once.")
    if switch is _SWITCHES["disable"] and "confirmed" not in request.POST:
        return {"endpoints": _those_that_exist(request, ids), "back": back}
    results = Counter(_switch_one(request, switch, endpoint_id) for endpoint_id in ids)
    told = [
        f"{counted(count, 'endpoint was', 'endpoints were')} {result}."
        for result in (switch.done, switch.unchanged, _FORBIDDEN, _NOT_FOUND)
        if (count := results[result])
    ]
    return redirect(request, back, " ".join([*told, switch.advice if results[switch.done] else ""]).strip())


def _switch_one(request: Request, switch: Switch, endpoint_id: str) -> str:
    """In a transaction of its own, so that no endpoint stays locked while the others are changed."""
    try:
        with request.write() as tx:
            needed = switch.needed(find_endpoint(tx, request.tenant, endpoint_id, lock=True))
            # An operator's stop counts even for an endpoint that is stopped already.
            if needed or switch.service in (lifecycle.pause, lifecycle.disable):
                switch.service(tx, request.tenant, endpoint_id)
    except Forbidden:
        return _FORBIDDEN
    except NotFound:
        return _NOT_FOUND
    return switch.done if needed else switch.unchanged


def _those_that_exist(request: Request, ids: list[str]) -> list[Endpoint]:
    found = []
    with request.store.read() as tx:
        for endpoint_id in ids:
            with suppress(NotFound):
                found.append(find_endpoint(tx, request.tenant, endpoint_id))
    return found
