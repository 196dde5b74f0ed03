"""The button that sends a test mail to a tenant's contacts."""

from pyramid.httpexceptions import HTTPNotFound, HTTPSeeOther
from pyramid.response import Response
from pyramid.view import view_config

from ....mail.rounds import send_test_mail
from ....request_slots import release_request_slot
from ....values.names import clean_name
from ...request import Request


@view_config(route_name="tenant_test_mail", request_method="POST", permission="change")
def send_test(request: Request) -> Response:
    if not request.store.settings.smtp_url:
        raise HTTPNotFound
    tenant = clean_name(request.query("tenant"), "tenant")
    with release_request_slot():  # A slow mail server must not keep other pages waiting.
        addresses, outcome = send_test_mail(request.store, request.registry, tenant, request.identity.actor)
    if reached := [address for address in addresses if address not in outcome.problems]:
        request.session.flash(f"The mail server took a test mail for {', '.join(reached)}.", allow_duplicate=False)
    if outcome.problems:
        warning = f"The test mail was not sent to {', '.join(outcome.problems)}. The reason is under Mail, below."
        request.session.flash(warning, "warnings", allow_duplicate=False)
    return HTTPSeeOther(request.path_to("tenant", tenant=tenant))
