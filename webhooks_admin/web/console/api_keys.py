"""API keys."""

from pyramid.response import Response

from ...errors import NotFound, quoted
from ...services.access import api_keys
from .forms import Form, Values, text
from .routing import Pages
from .visit import Visit

pages = Pages()


@pages.show("api_keys", "/keys")
def list_keys(visit: Visit) -> Response:
    with visit.read() as tx:
        keys = api_keys.list_keys(tx)
    return visit.render("api_keys", keys=keys)


@pages.form("api_key_new", "/keys/new")
def add(visit: Visit) -> Response:
    back = visit.url("api_keys")
    form = Form(
        text("name", "Name", "Who will use it, such as billing-service.", required=True),
        text("tenant", "Tenant", "The key will see no other tenant. Leave blank for all."),
    )

    def create(values: Values) -> Response:
        with visit.write() as tx:
            key, token = api_keys.create_key(tx, values["name"], values["tenant"] or None)
        advice = "Send it in the header Authorization: Bearer KEY."
        return visit.render("shown_once", title=f"API key {key.name}", value=token, advice=advice, back=back)

    return form.submit(visit, create) or form.render_page(visit, "Create an API key", "", "Create key", back)


@pages.form("api_key_revoke", "/keys/{id}/revoke")
def revoke(visit: Visit) -> Response:
    with visit.read() as tx:
        key = next((key for key in api_keys.list_keys(tx) if key.id == visit.id and not key.revoked_at), None)
    if key is None:
        raise NotFound(f"There is no live API key {quoted(visit.id)}.")
    back = visit.url("api_keys")
    if not visit.posted:
        consequence = "Whatever uses it is refused from now on. This cannot be undone."
        return visit.confirm(f"Revoke {key.name}?", consequence, "Revoke key", back, f"{key.hint}…")
    with visit.write() as tx:
        api_keys.revoke_key(tx, key.id)
    return visit.redirect(back, f"{key.name} is revoked.")
