"""The page flow of redelivery runs, recoveries and retractions: a GET previews a selection, and a POST starts it."""

from collections.abc import Callable, Mapping
from datetime import datetime
from urllib.parse import urlencode

from pyramid.response import Response

from ....presentation.quantities import utc
from ...request import Request
from ..forms import Form, Values, nodes
from ..forms.period import Period, Start
from ..layout.answers import Answer, Context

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
    start: Callable[[Values], Response | None],
    starts: Mapping[str, datetime | None],
    **defaults: str,
) -> Answer:
    """Call `start` for a POST. Otherwise call `preview`, and return the variables for `previewing.jinja2`.

    `starts` maps labels to start times, which the page offers next to "Last hour" and the other standard ranges. If the
    query has no `since`, the first of those times that is not None is used. The result of `preview` may include
    `left_out`, the missed deliveries that lie outside the chosen range. If `start` returns None, the posted selection
    is previewed again.
    """
    form = Form(schema, request)
    if started := form.submit(start):
        return started
    known = {label: utc(start) for label, start in starts.items() if start}
    asked = list(request.GET.items())
    if "since" not in request.GET:
        asked = [("since", next(iter(known.values()), "24h")), *defaults.items(), *asked]
    shown = None if form.error else form.read(request.POST.items() if request.method == "POST" else asked, preview)
    others = [(name, value) for name, value in asked if name not in ("since", "until")]
    path = request.path_to(request.matched_route.name, request.matchdict.get("id"))

    def starting(since: str) -> str:
        return f"{path}?{urlencode([('since', since), *others])}"

    links = [(label, starting(since), form["since"].cstruct == since) for label, since in (known | _AGES).items()]
    return {"form": form, "path": path, "presets": links, "preview": shown, "starting": starting}
