"""Tests that saving an edit form never overwrites a change that its user has not seen."""

import msgspec
import pytest
import trustme
from webtest.forms import Select, Text, Textarea

from tests.support.event_types import save_event_type
from tests.support.network.certificates import identity
from tests.support.web.console import fill, marked, on_both_databases, words
from tests.support.web.forms import filled_in, walk
from webhooks_admin.db.models import EventType
from webhooks_admin.endpoints import editing, signing_keys, validation


def other_values(form):
    for name, (field, *_) in form.fields.items():
        if isinstance(field, Select):
            yield from ((name, value) for value, *_ in field.options if value != field.value)
        elif type(field) in (Text, Textarea):
            yield from ((name, value) for value in (f"{field.value}7", f"{field.value}\nX-Other: 7"))


def saved_change(visitor, path):
    """Find a field that shows its new value after the form is saved, which identifies the form as an edit form."""
    for name, value in other_values(filled_in(visitor.get(path))):
        form = filled_in(visitor.get(path))
        form[name] = value
        if form.submit(status="*").status_code < 400:
            again = filled_in(visitor.get(path, status="*"))
            return (name, value) if again and again[name].value == value else None
    return None


@pytest.mark.parametrize(
    ("area", "at_least"),
    [("console", {"endpoint_edit", "event_type_edit", "operator_role"}), ("portal", {"endpoint_edit"})],
)
def test_every_edit_form_that_is_sent_stale_saves_nothing_and_shows_the_other_change(site, area, at_least):
    found = set()
    for route, visitor, path, _ in walk(site, area):
        stale = filled_in(visitor.get(path, status="*"))
        if stale and (change := saved_change(visitor, path)):
            found.add(route.partition(".")[2])
            assert stale.response.html.select_one("#form")["autocomplete"] == "off", route
            (name, value), before = change, site.everything_stored()

            answer = stale.submit(status=409)

            assert site.everything_stored() == before, route
            assert answer.forms["form"][name].value == value, route
            assert fill(answer).status_code == 303
            assert visitor.get(path).forms["form"][name].value == value, route
    assert found >= at_least


@on_both_databases
def test_two_peoples_changes_to_different_fields_are_both_saved_once_the_second_has_seen_them(site, engine, admin):
    endpoint_id, colleague = engine.add_endpoint(), site.operator("colleague")
    first = admin.get(f"/endpoints/{endpoint_id}/edit")
    fill(colleague.get(first.request.path), url="http://127.0.0.2/new", headers="X-Token: theirs")

    warned = fill(first, status=409, description="Mine")

    assert "while the form was open: URL, Headers" in words(warned, "#form .banner")
    assert marked(warned) == {}
    fill(warned)
    endpoint = engine.endpoint(endpoint_id)
    assert (endpoint.url, endpoint.description) == ("http://127.0.0.2/new", "Mine")
    assert site.store.vault.unseal(endpoint_id, endpoint.sealed).headers == {"X-Token": "theirs"}


@on_both_databases
def test_a_field_that_both_changed_keeps_what_was_typed_and_quotes_the_other(site, admin):
    site.do(save_event_type, "a", "Old", b'{\r\n"id": 1}')
    first = admin.get("/event-types/edit?name=a")
    site.do(save_event_type, "a", "Theirs", b'{"id": 2}', b'{"type": "object"}')

    warned = fill(first, status=409, description="Mine")

    assert marked(warned) == {"description": "You changed this too. Saving replaces their “Theirs”."}
    fill(warned)
    with site.store.read() as tx:
        saved = tx.session.get(EventType, "a")
    assert (saved.description, saved.example, saved.schema) == ("Mine", b'{"id": 2}', b'{"type": "object"}')


def hidden_values(text):
    """For each masked field, return the endpoint fields that store `text` in it, and the text to type in the form."""
    oauth = {"token_url": "http://127.0.0.1/token", "client_id": "shop", "client_secret": text}
    return {
        "headers": ({"headers": {"X-Token": text}}, f"X-Token: {text}"),
        "url": ({"url": f"http://me:{text}@127.0.0.1/"}, f"http://me:{text}@127.0.0.1/"),
        "oauth_client_secret": ({"oauth": oauth}, text),
    }


@pytest.mark.parametrize("field", hidden_values(""))
def test_a_hidden_value_that_both_changed_is_marked_and_one_that_only_the_other_changed_is_kept(
    site, engine, admin, field
):
    endpoint_id = engine.add_endpoint(**hidden_values("old")[field][0])
    both, only_theirs = (admin.get(f"/endpoints/{endpoint_id}/edit") for _ in range(2))
    engine.do(editing.update_endpoint, endpoint_id, **hidden_values("kept2718")[field][0])

    warned = fill(both, status=409, **{field: hidden_values("mine")[field][1]})
    assert marked(warned) == {
        field: "You changed this too. Saving replaces their hidden value, unless you leave *** in its place."
    }
    assert "only yours in the marked fields" in words(warned, "#form .banner")
    assert "kept2718" not in warned

    warned = fill(only_theirs, status=409, description="Mine")
    assert marked(warned) == {}
    fill(warned)
    assert b"kept2718" in msgspec.json.encode(site.store.vault.unseal(endpoint_id, engine.endpoint(endpoint_id).sealed))


def test_a_private_key_that_both_changed_is_marked(engine, admin):
    old, theirs, mine = (identity(trustme.CA()) for _ in range(3))
    endpoint_id = engine.add_endpoint(tls=old)
    first = admin.get(f"/endpoints/{endpoint_id}/edit")
    engine.do(editing.update_endpoint, endpoint_id, tls=theirs)

    warned = fill(first, status=409, tls_certificate=mine["certificate"], tls_key=mine["key"])

    assert list(marked(warned)) == ["tls_certificate", "tls_key"]


def test_a_rotation_while_the_form_is_open_is_noticed(engine, admin):
    endpoint_id = engine.add_endpoint()
    first = admin.get(f"/endpoints/{endpoint_id}/edit")
    engine.do(signing_keys.rotate_secret, endpoint_id)
    assert "a secret or another hidden value" in words(fill(first, status=409, signing="github"), "#form .banner")


@on_both_databases
def test_a_change_made_while_the_form_is_being_checked_is_noticed(engine, admin, monkeypatch):
    endpoint_id, check = engine.add_endpoint(), validation.refusals
    form = admin.get(f"/endpoints/{endpoint_id}/edit")

    def check_during_a_change(*arguments):
        engine.do(editing.update_endpoint, endpoint_id, description="Theirs")
        return check(*arguments)

    monkeypatch.setattr(validation, "refusals", check_during_a_change)

    assert fill(form, status=409, key_id="mine").forms["form"]["description"].value == "Theirs"
    assert engine.endpoint(endpoint_id).key_id is None
