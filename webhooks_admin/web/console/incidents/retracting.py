"""The page that previews and starts a retraction."""

from datetime import datetime, timedelta

from pyramid.httpexceptions import HTTPSeeOther
from pyramid.response import Response
from pyramid.view import view_config

from ....db.models import Message, Retraction
from ....db.store import Transaction
from ....errors import Invalid, Refused, quoted
from ....incidents import retractions
from ....incidents.scanning import Scope
from ....reports import diagnosis, history
from ....values.statuses import RetractionStatus
from ....values.times import parse_instant
from ...request import Request
from ..forms import Form, Schema, Values, nodes
from ..forms.period import Start
from ..history.filters import HistoryFilters
from ..layout.answers import Answer, Context, redirect
from ..recovery.previewing import Range, preview_or_start
from .selector_fields import SelectorFields, selector_of

_PHRASE = "retract everything"
_PARAMETERS = {"tenant", "event_type", "tag", "since", "until", "frozen_at", "typed", "csrf_token", "form_id"}
_BEFORE_THE_FREEZE = {"1 hour before the freeze": timedelta(hours=1), "10 minutes before": timedelta(minutes=10)}


class RetractionRange(SelectorFields, Range):
    since = Start(
        title="Published since (UTC)",
        description="When the wrong messages began: a time such as 2026-11-07 14:30, or an age such as 2h.",
        missing=nodes.REQUIRED,
    )
    until = nodes.Instant(title="Published before (UTC)", description="Leave blank for now.")


def _check_typed(node: nodes.Node, typed: str) -> None:
    if typed.lower() != _PHRASE:
        raise Invalid(node.name, f"{quoted(typed)} is not “{_PHRASE}”, so nothing was retracted.")


class Confirmation(Schema):
    typed = nodes.Text(
        title="Confirmation",
        description=f"This selects every message of every tenant in the range. Type “{_PHRASE}” to confirm.",
        missing=nodes.REQUIRED,
        validator=_check_typed,
        attributes={"autocomplete": "off", "autocapitalize": "off", "spellcheck": "false"},
    )


@view_config(
    route_name="retraction_new", request_method=("GET", "POST"), permission="change", renderer="retract.jinja2"
)
def retract(request: Request) -> Answer:
    _refuse_other_filters(request)
    confirmation = Form(Confirmation(), request)

    def preview(values: Values) -> Context:
        with request.store.read() as tx:
            counts = retractions.preview(tx, selector_of(values), values["since"], values["until"])
            sample = history.rows_by_id(tx, Message, counts.sample)
            return {
                "selection": counts.scope,
                "counts": counts,
                "sample": sample,
                "statuses": diagnosis.statuses_of(tx, sample),
                "earlier": _overlapping(tx, counts.scope),
                "confirmation": confirmation if counts.scope.selector.selects_everything else None,
            }

    def start(values: Values) -> Response | None:
        selector = selector_of(values)
        if selector.selects_everything and not confirmation.submit(bool):
            return None
        with request.write() as tx:
            scope = Scope(selector.checked(tx), values["since"], values["until"] or tx.now)
            # A second tab may have started the same retraction, and a copy would have to be undone separately.
            if not (same := next((each for each in _overlapping(tx, scope) if Scope.of(each) == scope), None)):
                return HTTPSeeOther(request.path_to("retraction", retractions.retract(tx, *scope).id))
        return redirect(request, request.path_to("retraction", same.id), "These messages were retracted already.")

    return preview_or_start(request, RetractionRange(), preview, start, _starts(request))


def _refuse_other_filters(request: Request) -> None:
    """Refuse a list's filter that a retraction cannot express, because ignoring the filter would select too much."""
    titles = {node.name: node.title.lower() for node in HistoryFilters()}
    others = {name for name, value in request.params.items() if value.strip()} - _PARAMETERS
    if others:
        named = " or ".join(sorted(titles.get(name) or quoted(name) for name in others))
        raise Refused(
            f"A retraction cannot select by {named}, so nothing was retracted. It takes whole messages, by tenant, "
            "event type, tag and time. Go back and filter the list by those alone."
        )


def _starts(request: Request) -> dict[str, datetime | None]:
    """Return the start times to offer after a freeze, whose link adds `frozen_at`, with the default first.

    Wrong messages are published for some time before anybody notices, so the range starts before the freeze.
    """
    if not (text := request.query("frozen_at")):
        return {}
    frozen_at = parse_instant(text, "frozen_at", request.store.clock())
    return {label: frozen_at - earlier for label, earlier in _BEFORE_THE_FREEZE.items()}


def _overlapping(tx: Transaction, scope: Scope) -> list[Retraction]:
    """Return the recent retractions in force that have the same selector as `scope` and share part of its range."""
    return [
        each
        for each in retractions.list_retractions(tx).items
        if each.status != RetractionStatus.UNDONE and Scope.of(each).selector == scope.selector
        if each.since < scope.until and scope.since < each.until
    ]
