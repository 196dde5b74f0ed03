"""An endpoint's field is declared where it is stored, checked and offered. Forgetting one place fails here."""

from webhooks_admin.services.endpoints import editing
from webhooks_admin.web.api.endpoints import Endpoint, EndpointChanges, NewEndpoint
from webhooks_admin.web.console.endpoints.schema import EndpointSchema

FIELDS = set(editing.Fields.__annotations__)
NEVER_SHOWN = {"secret"}


def test_the_api_takes_every_field_and_no_other():
    assert set(NewEndpoint.__struct_fields__) == set(EndpointChanges.__struct_fields__) == FIELDS


def test_the_form_offers_every_field_and_no_other(admin):
    assert {node.name for node in EndpointSchema()} - {"tenant", "listed_types"} == FIELDS
    assert set(admin.get("/endpoints/new").forms["form"].fields) > FIELDS


def test_every_field_is_stored_and_shown_again(engine):
    stored = editing.masked_fields(engine.endpoint(engine.add_endpoint()))

    assert set(stored) == FIELDS - NEVER_SHOWN
    assert set(stored) < set(Endpoint.__struct_fields__)
