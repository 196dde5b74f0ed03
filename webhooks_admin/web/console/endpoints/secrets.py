"""The pages that reveal and rotate an endpoint's signing secret."""

from collections.abc import Iterator
from datetime import datetime, timedelta

import colander
from pyramid.view import view_config

from ....db.lookup import find_endpoint
from ....db.models import Endpoint
from ....db.store import Transaction
from ....endpoints import signing_keys, validation
from ....errors import Invalid
from ....presentation.quantities import duration
from ....signing.schemes import GitHub, Rfc9421, schemes
from ...request import Request
from ..forms import EditForm, Schema, Stored, Values, nodes
from ..layout.answers import Answer, Context, redirect

_BOTH = "Have the receiver accept both, or change over just when the grace ends."


@colander.deferred
def _usual_grace(node: nodes.Node, bindings: Values) -> dict[str, str]:
    return {"placeholder": duration(bindings["request"].store.settings.rotation_grace)}


class Rotation(Schema):
    grace = nodes.Duration(
        description="How long requests are still signed with the old secret. 0 ends that at once.",
        validator=lambda node, grace: signing_keys.check_grace(grace),
        attributes=_usual_grace,
    )
    secret = nodes.Text(
        title="New secret", description="Leave blank to have one made.", attributes={"placeholder": "whsec_…"}
    )
    cut_short = nodes.Checkbox(title="End the running grace now")

    def after_bind(self, schema: Schema, bindings: Values) -> None:
        ends, now = bindings["endpoint"].grace_ends_at, self.request.store.clock()
        if ends and ends > now:
            self["cut_short"].description = (
                f"The grace of the last rotation runs for another {duration(ends - now)}. Rotating again drops the "
                "secret before the current one at once, and a receiver that still has it will refuse every request."
            )
        else:
            del self["cut_short"]

    def refusals(self, values: Values) -> Iterator[Invalid]:
        if values.get("cut_short") is False:
            yield Invalid("cut_short", "tick this to rotate all the same, or wait for the grace to end.")
        with self.request.store.read() as tx:
            yield from validation.refusals(tx, self.bindings["endpoint"], {"secret": values.get("secret")})


@view_config(route_name="endpoint_secret", request_method="GET", permission="change", renderer="secret.jinja2")
def hidden_secret(request: Request) -> Context:
    with request.store.read() as tx:
        return {"endpoint": find_endpoint(tx, request.tenant, request.matchdict["id"]), "key": {}}


def _is_current(request: Request, shown: str) -> bool:
    with request.store.read() as tx:
        endpoint = find_endpoint(tx, request.tenant, request.matchdict["id"])
        return shown in signing_keys.verification_key(tx, endpoint).values()


@view_config(
    route_name="endpoint_secret",
    request_method="POST",
    permission="change",
    renderer="secret.jinja2",
    secret_is_live=_is_current,
)
def reveal(request: Request) -> Context:
    """Show the signing secret. This is a POST because each reveal is written to the audit log."""
    with request.write() as tx:
        endpoint = find_endpoint(tx, request.tenant, request.matchdict["id"])
        key = signing_keys.reveal_secret(tx, request.tenant, endpoint.id)
    request.shown_secret = next(iter(key.values()), "")
    return {"endpoint": endpoint, "key": key}


@view_config(route_name="endpoint_rotate", request_method=("GET", "POST"), permission="change", renderer="form.jinja2")
def rotate(request: Request) -> Answer:
    with request.store.read() as tx:
        endpoint = find_endpoint(tx, request.tenant, request.matchdict["id"])

    def load(tx: Transaction, lock: bool) -> Stored:
        current = find_endpoint(tx, request.tenant, endpoint.id, lock=lock)
        return Stored({}, tx.vault.unseal(current.id, current.sealed).key)

    def save(tx: Transaction, values: Values) -> str:
        """Rotate the secret, and return the flash message to show."""
        current, secret = find_endpoint(tx, request.tenant, endpoint.id), values["secret"]
        if not signing_keys.is_current_secret(tx, current, secret):
            signing_keys.rotate_secret(tx, request.tenant, current.id, secret, values["grace"])
            return f"The secret is rotated. {_advice(current, tx.now)}"
        if not values.get("cut_short"):
            raise Invalid("secret", "is the current one. Give another, or leave it blank to have one made.")
        signing_keys.rotate_secret(tx, request.tenant, current.id, secret, timedelta(0))
        return "The grace has ended: the current secret stays, and the one before it no longer signs."

    form = EditForm(Rotation(), request, load, endpoint=endpoint)
    if notice := form.save(save):
        return redirect(request, request.path_to("endpoint_secret", endpoint.id), notice)
    lead = f"{endpoint.label} gets a new secret. " + (
        f"A request carries one signature: the old secret's until the grace ends, then the new one's. {_BOTH}"
        if _sends_one_signature(endpoint)
        else "The receiver must have it before the grace ends."
    )
    return form.page("Rotate the secret", "Rotate secret", request.path_to("endpoint", endpoint.id), lead)


def _sends_one_signature(endpoint: Endpoint) -> bool:
    return isinstance(schemes().get(endpoint.signing), Rfc9421 | GitHub)


def _advice(endpoint: Endpoint, now: datetime) -> str:
    if _sends_one_signature(endpoint) and endpoint.grace_ends_at and endpoint.grace_ends_at > now:
        return f"Only the old one signs for another {duration(endpoint.grace_ends_at - now)}. {_BOTH}"
    return "Reveal the new one and give it to the receiver."
