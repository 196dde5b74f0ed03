"""The pages that list retractions, show a retraction's progress, and undo it."""

from pyramid.response import Response
from pyramid.view import view_config

from ....incidents import retractions
from ....incidents.selector import Selector
from ....installation.workers import live_workers
from ....values.statuses import RetractionStatus
from ...request import Request
from ..layout.answers import Answer, Context, question, redirect
from .progress_words import describe

_UNDONE_ALREADY = "This retraction was undone already, so nothing was changed."


@view_config(route_name="retractions", request_method="GET", permission="view", renderer="retractions.jinja2")
def list_retractions(request: Request) -> Context:
    with request.store.read() as tx:
        return {"page": retractions.list_retractions(tx, request.query("cursor")), "describe": describe}


@view_config(route_name="retraction", request_method="GET", permission="view", renderer="retraction.jinja2")
def show(request: Request) -> Context:
    with request.store.read() as tx:
        retraction = retractions.find_retraction(tx, request.matchdict["id"])
        return {
            "retraction": retraction,
            "words": describe(retraction),
            "page": retractions.tenants_sent_to(tx, retraction, request.query("cursor")),
            "has_workers": bool(live_workers(tx)),
        }


@view_config(route_name="retraction_undo", request_method="GET", permission="change", renderer="confirm.jinja2")
def ask_to_undo(request: Request) -> Answer:
    with request.store.read() as tx:
        retraction = retractions.find_retraction(tx, request.matchdict["id"])
    back = request.path_to("retraction", retraction.id)
    if retraction.status == RetractionStatus.UNDONE:
        return redirect(request, back, _UNDONE_ALREADY)
    consequence = (
        "Its messages become ordinary again, and customers can read them. The deliveries that it cancelled are sent, "
        "unless a freeze holds them. The list of what had already gone out ends with it, so export that first."
    )
    return question("Undo this retraction?", consequence, "Undo and send", back, str(Selector.of(retraction)))


@view_config(route_name="retraction_undo", request_method="POST", permission="change")
def undo(request: Request) -> Response:
    with request.write() as tx:
        retraction = retractions.find_retraction(tx, request.matchdict["id"], lock=True)
        notice = _UNDONE_ALREADY if retraction.status == RetractionStatus.UNDONE else "The messages are ordinary again."
        retractions.undo(tx, retraction.id)
    return redirect(request, request.path_to("retraction", retraction.id), notice)
