"""The pages that set and lift a freeze."""

from pyramid.response import Response
from pyramid.view import view_config

from ....errors import NotFound
from ....incidents import freezes
from ....incidents.selector import Selector
from ...request import Request
from ..forms import Form, Values, nodes
from ..layout.answers import Answer, redirect
from .selector_fields import SelectorFields, selector_of

_LEAD = "Messages wait until you lift the freeze. Leave the fields blank to stop everything but tests and alerts."
_NOT_IN_FORCE = "That freeze is not in force any more, so nothing was changed."


class NewFreeze(SelectorFields):
    reason = nodes.Text(
        description="Other operators see it on every page. Customers never see it.", insert_before="tenant"
    )


@view_config(route_name="freeze_new", request_method=("GET", "POST"), permission="change", renderer="form.jinja2")
def freeze(request: Request) -> Answer:
    form, overview = Form(NewFreeze(), request), request.path_to("overview")

    def start(values: Values) -> Response:
        with request.write() as tx:
            selector, reason = selector_of(values).checked(tx), values["reason"]
            # A second tab or a colleague may have set the same freeze, and a copy would have to be lifted separately.
            exists = any(Selector.of(each) == selector and reason in ("", each.reason) for each in freezes.in_force(tx))
            if not exists:
                freezes.freeze(tx, selector, reason)
        return redirect(request, overview, "That freeze was in force already." if exists else "The freeze is set.")

    return form.submit(start) or form.page("Freeze sending", "Freeze now", overview, _LEAD)


@view_config(route_name="freeze_lift", request_method="GET", permission="change", renderer="freeze_lift.jinja2")
def ask_to_lift(request: Request) -> Answer:
    try:
        with request.store.read() as tx:
            found = freezes.find_freeze(tx, request.matchdict["id"])
            return {"freeze": found, "waiting": freezes.count_waiting(tx, found.id)}
    except NotFound:
        return redirect(request, request.path_to("overview"), _NOT_IN_FORCE)


@view_config(route_name="freeze_lift", request_method="POST", permission="change")
def lift(request: Request) -> Response:
    try:
        with request.write() as tx:
            freezes.lift(tx, request.matchdict["id"])
    except NotFound:
        return redirect(request, request.path_to("overview"), _NOT_IN_FORCE)
    return redirect(request, request.path_to("overview"), "The freeze is lifted.")
