"""Reveals and rotates an endpoint's signing secret."""

from pyramid.response import Response

from ...rules.times import parse_duration
from ...services.endpoints import editing
from ...services.lookup import find_endpoint
from .forms import Form, Values, text
from .routing import Pages
from .templates import duration
from .visit import Visit

pages = Pages()


@pages.form("endpoint_secret", "/endpoints/{id}/secret", portal=True)
def reveal(visit: Visit) -> Response:
    """Only a POST reveals it, since that is written to the audit log."""
    with visit.write() if visit.posted else visit.read() as tx:
        endpoint = find_endpoint(tx, visit.tenant, visit.id)
        key = editing.reveal_secret(tx, visit.tenant, endpoint.id) if visit.posted else {}
    return visit.render("secret", endpoint=endpoint, key=key)


@pages.form("endpoint_rotate", "/endpoints/{id}/rotate-secret", portal=True)
def rotate(visit: Visit) -> Response:
    with visit.read() as tx:
        endpoint = find_endpoint(tx, visit.tenant, visit.id)
    usual = duration(tx.settings.rotation_grace)
    form = Form(
        text("grace", "Grace", "How long the old secret goes on signing. 0 ends it at once.", placeholder=usual),
        text("secret", "New secret", "Leave blank to have one made.", placeholder="whsec_…"),
    )

    def save(values: Values) -> Response:
        grace = parse_duration(values["grace"], "grace") if values["grace"] else None
        with visit.write() as tx:
            editing.rotate_secret(tx, visit.tenant, endpoint.id, values["secret"], grace)
        # Not shown here: reloading the answer would rotate again and end the grace.
        notice = "The secret is rotated. Reveal the new one and give it to the receiver."
        return visit.redirect(visit.url("endpoint_secret", endpoint.id), notice)

    lead = f"{endpoint.url} gets a new secret. The receiver must have it before the grace ends."
    back = visit.url("endpoint", endpoint.id)
    return form.submit(visit, save) or form.render_page(visit, "Rotate the secret", lead, "Rotate secret", back)
