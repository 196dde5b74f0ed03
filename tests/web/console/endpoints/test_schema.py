"""Tests that each endpoint field is declared in every place where it is stored, validated or offered."""

from webhooks_admin.endpoints import validation
from webhooks_admin.protocol.certificates import Tls
from webhooks_admin.protocol.oauth import OAuth
from webhooks_admin.web.api.resources.endpoints import Endpoint, EndpointChanges, NewEndpoint
from webhooks_admin.web.console.endpoints.schema import EndpointSchema

FIELDS = set(validation.Fields.__annotations__)
PARTS = {"tls": Tls, "oauth": OAuth}
NEVER_SHOWN = {"secret"}


def test_the_api_takes_every_field_and_no_other():
    assert set(NewEndpoint.__struct_fields__) - {"enabled"} == set(EndpointChanges.__struct_fields__) == FIELDS


def test_the_form_offers_every_field_and_no_other(admin):
    # The kind is chosen by a link to the form.
    offered = FIELDS - {"kind", *PARTS} | {
        f"{name}_{part}" for name, kind in PARTS.items() for part in kind.__struct_fields__
    }
    assert {node.name for node in EndpointSchema()} - {"tenant", "listed_types"} == offered
    assert set(admin.get("/endpoints/new").forms["form"].fields) > offered


def test_every_field_is_stored_and_shown_again(engine):
    stored = validation.masked_fields(engine.endpoint(engine.add_endpoint()))

    assert set(stored) == FIELDS - NEVER_SHOWN
    assert set(stored) < set(Endpoint.__struct_fields__)
