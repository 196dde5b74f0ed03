"""The page on which a selection is typed, previewed and started. A GET previews its query; a POST starts that."""

from collections.abc import Callable
from datetime import datetime
from urllib.parse import urlencode

from pyramid.response import Response

from ...request import Request
from ..forms import Form, Values, nodes
from ..forms.period import Period, Start
from ..layout.answers import Answer, Context
from ..layout.formatting import utc

_AGES = {"Last hour": "1h", "Last 24 hours": "24h", "Last 7 days": "7d", "Last 30 days": "30d"}


class Range(Period):
    since = Start(
        title="Created since (UTC)",
        description="A time such as 2026-11-07 14:30, or an age such as 24h.",
        missing=nodes.REQUIRED,
    )
    until = nodes.Instant(title="Created before (UTC)", description="Leave blank for now.")


def preview_or_start(
    request: Request,
    schema: Range,
    preview: Callable[[Values], Context],
    start: Callable[[Values], Response],
    outage: datetime | None = None,
    **defaults: str,
) -> Answer:
    """For a template that extends `previewing.jinja2`. Until a range is typed, it begins with the `outage`."""
    form = Form(schema, request)
    if started := form.submit(start):
        return started
    presets = {"Start of this outage": utc(outage), **_AGES} if outage else _AGES
    asked = list(request.GET.items())
    if "since" not in request.GET:
        asked = [("since", utc(outage) if outage else "24h"), *defaults.items(), *asked]
    shown = None if request.method == "POST" else form.read(asked, preview)
    others = [(name, value) for name, value in asked if name not in ("since", "until")]
    path = request.path_to(request.matched_route.name, request.matchdict.get("id"))
    links = [
        (label, f"{path}?{urlencode([('since', since), *others])}", form["since"].cstruct == since)
        for label, since in presets.items()
    ]
    return {"form": form, "path": path, "presets": links, "preview": shown}
