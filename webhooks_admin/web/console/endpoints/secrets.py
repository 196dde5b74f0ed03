"""Reveals and rotates an endpoint's signing secret."""

from collections.abc import Iterable

import colander
from pyramid.response import Response
from pyramid.view import view_config

from ....errors import Invalid
from ....services.endpoints import editing
from ....services.lookup import find_endpoint
from ...request import Request
from ..forms import Form, Schema, Values, nodes
from ..layout.answers import Answer, Context, redirect
from ..layout.formatting import duration


@colander.deferred
def _usual_grace(node: nodes.Node, bindings: Values) -> dict[str, str]:
    return {"placeholder": duration(bindings["request"].store.settings.rotation_grace)}


class Rotation(Schema):
    grace = nodes.Duration(
        description="How long the old secret goes on signing. 0 ends it at once.",
        validator=lambda node, grace: editing.check_grace(grace),
        attributes=_usual_grace,
    )
    secret = nodes.Text(
        title="New secret", description="Leave blank to have one made.", attributes={"placeholder": "whsec_…"}
    )

    def refusals(self, values: Values) -> Iterable[Invalid]:
        with self.request.store.read() as tx:
            return editing.refusals(tx, self.bindings["endpoint"], {"secret": values.get("secret")})


@view_config(route_name="endpoint_secret", request_method="GET", permission="change", renderer="secret.jinja2")
def hidden_secret(request: Request) -> Context:
    with request.store.read() as tx:
        return {"endpoint": find_endpoint(tx, request.tenant, request.matchdict["id"]), "key": {}}


@view_config(route_name="endpoint_secret", request_method="POST", permission="change", renderer="secret.jinja2")
def reveal(request: Request) -> Context:
    """A POST, since it is written to the audit log."""
    with request.write() as tx:
        endpoint = find_endpoint(tx, request.tenant, request.matchdict["id"])
        return {"endpoint": endpoint, "key": editing.reveal_secret(tx, request.tenant, endpoint.id)}


@view_config(route_name="endpoint_rotate", request_method=("GET", "POST"), permission="change", renderer="form.jinja2")
def rotate(request: Request) -> Answer:
    with request.store.read() as tx:
        endpoint = find_endpoint(tx, request.tenant, request.matchdict["id"])
    form = Form(Rotation(), request, endpoint=endpoint)

    def save(values: Values) -> Response:
        with request.write() as tx:
            editing.rotate_secret(tx, request.tenant, endpoint.id, **values)
        notice = "The secret is rotated. Reveal the new one and give it to the receiver."
        return redirect(request, request.path_to("endpoint_secret", endpoint.id), notice)

    lead = f"{endpoint.url} gets a new secret. The receiver must have it before the grace ends."
    back = request.path_to("endpoint", endpoint.id)
    return form.submit(save) or form.page("Rotate the secret", "Rotate secret", back, lead)
