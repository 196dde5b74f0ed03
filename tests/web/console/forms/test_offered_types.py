"""A change to the event types that the endpoint form offers as checkboxes is nobody's edit of the endpoint."""

import pytest
from sqlalchemy import delete

from tests.support.web.console import fill, words
from webhooks_admin.db.models import EventType
from webhooks_admin.endpoints import editing


@pytest.fixture
def endpoint_id(engine):
    return engine.add_endpoint(event_types=["order.paid", "user.*"])


@pytest.fixture
def form(admin, endpoint_id):
    return admin.get(f"/endpoints/{endpoint_id}/edit")


@pytest.mark.parametrize("typed", ["order.paid, user.*", "user.*"])
def test_a_types_first_publish_neither_makes_a_form_stale_nor_ticks_the_type(site, engine, endpoint_id, form, typed):
    site.publish(event_type="order.paid")

    fill(form, event_types=typed, description="Mine")

    assert engine.endpoint(endpoint_id).event_types == typed.split(", ")


def test_a_removed_type_stays_removed_when_a_colleague_changes_something_else(site, engine, endpoint_id, form):
    site.publish(event_type="order.paid")
    engine.do(editing.update_endpoint, endpoint_id, description="Theirs")

    page = fill(form, status=409, event_types="user.*")
    fill(page)

    assert "was open: Description." in words(page)
    assert engine.endpoint(endpoint_id).event_types == ["user.*"]


def test_a_colleagues_change_of_types_is_taken_over_whichever_field_they_are_in(site, engine, endpoint_id, form):
    site.publish(event_type="order.paid")
    engine.do(editing.update_endpoint, endpoint_id, event_types=["order.paid", "cart.*"])

    page = fill(form, status=409, description="Mine")
    fill(page)

    assert "was open: Event types." in words(page)
    assert engine.endpoint(endpoint_id).event_types == ["order.paid", "cart.*"]


def test_two_changes_of_types_are_marked_with_all_of_theirs(site, engine, endpoint_id, form):
    site.publish(event_type="order.paid")
    engine.do(editing.update_endpoint, endpoint_id, event_types=["order.paid", "cart.*"])

    page = fill(form, status=409, event_types="user.*")

    assert "Saving replaces their “cart.*, order.paid”" in words(page, ".error")


def test_a_ticked_type_that_has_left_the_catalogue_stays_ticked_after_an_error(site, engine, admin, endpoint_id):
    site.publish(event_type="order.paid")
    form = admin.get(f"/endpoints/{endpoint_id}/edit")
    with site.store.write() as tx:
        tx.execute(delete(EventType))

    fill(fill(form, status=422, timeout="soon"), timeout="")

    assert engine.endpoint(endpoint_id).event_types == ["order.paid", "user.*"]
