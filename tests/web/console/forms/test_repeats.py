"""A form acts once, and its repeat lands on the first result."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.engine import fault
from tests.support.web.console import Visitor, fill, on_both_databases, press, words
from tests.support.web.forms import TYPED, filled_in, hidden_fields, walk
from webhooks_admin.access import api_keys
from webhooks_admin.db.models import ApiKey, Endpoint
from webhooks_admin.endpoints import creating, lifecycle
from webhooks_admin.errors import Unavailable
from webhooks_admin.retention import pruning
from webhooks_admin.web.console.forms import repeats


def as_sent(site, visitor):
    """A browser that has seen no answer yet, as during a double click."""
    twin = Visitor(site.app)
    for cookie in visitor.cookiejar:
        twin.cookiejar.set_cookie(cookie)
    return twin


@pytest.mark.parametrize("area", ["console", "portal"])
def test_every_form_that_is_sent_twice_acts_once_and_gets_the_same_answer(site, engine, area):
    refused = {}
    for name, visitor, path, things in walk(site, area):
        if name.endswith(("delivery_redeliver", "message_redeliver")):  # only a finished one can be
            engine.do(lifecycle.retry_now, things.endpoints)
            engine.run(fault("blocked"))
        form = filled_in(visitor.get(path, status="*"))
        fields = {**hidden_fields(visitor), "since": TYPED["since"]} if form is None else form.submit_fields()
        second_click = as_sent(site, visitor)

        first = visitor.post(path, fields, status="*")
        after_the_first = site.everything_stored()
        second = second_click.post(path, fields, status="*")

        assert site.everything_stored() == after_the_first, name
        assert (second.status_code, second.location) == (first.status_code, first.location), name
        if first.status_code == 303:
            assert words(second.follow(), ".notice") == words(first.follow(), ".notice"), name
        elif first.status_code == 200:
            assert second.text == first.text, name
        else:
            refused[name] = words(first)
    assert refused == {}


@pytest.mark.parametrize("area", ["console", "portal"])
def test_every_form_that_posts_carries_a_form_id(site, admin, area):
    things, visitor = site.furnish(), admin if area == "console" else site.customer()

    forms = [
        form
        for path in site.paths(area, things).values()
        if (page := visitor.get(path, status="*")).content_type == "text/html"
        for form in page.html.select("form[method=post]")
    ]

    assert len(forms) > 10
    assert all(form.select_one("[name=form_id]")["value"] for form in forms)


@on_both_databases
def test_a_repeat_that_arrives_while_the_first_is_at_work_waits_for_its_answer(site, engine, admin, monkeypatch):
    form, create, at_work = filled_in(admin.get("/keys/new")), api_keys.create_key, threading.Event()
    waiting, sleep = threading.Event(), repeats.time.sleep

    def create_slowly(*arguments):
        at_work.set()
        assert waiting.wait(60)
        return create(*arguments)

    monkeypatch.setattr(api_keys, "create_key", create_slowly)
    monkeypatch.setattr(repeats.time, "sleep", lambda seconds: waiting.set() or sleep(seconds))
    with ThreadPoolExecutor() as pool:
        first = pool.submit(as_sent(site, admin).post, "/keys/new", form.submit_fields())
        assert at_work.wait(60)
        second = admin.post("/keys/new", form.submit_fields())

    assert words(second, "#value") == words(first.result(), "#value") != ""
    assert len(engine.rows(ApiKey)) == 1


def test_a_refused_form_can_be_sent_again_and_a_changed_one_is_a_new_request(make_site):
    site = make_site(max_endpoints_per_tenant=2)
    blocking, form = [site.engine.add_endpoint() for _ in range(2)], site.customer().get("/portal/endpoints/new")
    fill(form, status=422, url="http://127.0.0.1/a")
    for endpoint_id in blocking:
        site.engine.do(lifecycle.delete, endpoint_id)

    assert fill(form).location != fill(form, url="http://127.0.0.1/b").location


@on_both_databases
def test_a_secret_is_kept_only_encrypted_and_shown_again_only_briefly(site, engine, admin, clock):
    form = admin.get("/keys/new")
    key = words(fill(form, status=200, name="billing"), "#value")

    assert key not in repr(site.everything_stored())
    clock.advance(minutes=11)
    late = fill(form, status=409)
    assert ("sent already" in words(late), key in late) == (True, False)
    assert len(engine.rows(ApiKey)) == 1


@on_both_databases
def test_a_record_is_pruned_once_no_session_could_send_its_form(site, admin, clock):
    fill(admin.get("/keys/new"), status=200, name="billing")

    for days, left in ((6, 1), (2, 0)):
        clock.advance(days=days)
        pruning.prune(site.store)
        assert len(site.everything_stored()["form_records"]) == left


def test_a_secret_is_not_shown_again_once_its_session_has_ended(site, admin):
    form, copy = filled_in(admin.get("/keys/new")), as_sent(site, admin)
    form.submit(status=200)
    press(admin.get("/"), "Log out")

    assert "/login" in copy.post("/keys/new", form.submit_fields(), status=303).location


def test_a_late_repeat_says_that_nothing_was_done(engine, admin, clock):
    endpoint_id = engine.add_endpoint()
    page = admin.get(f"/endpoints/{endpoint_id}")
    press(press(page, "Pause"), "Resume")
    clock.advance(hours=1)

    assert "nothing was done again" in words(press(page, "Pause"), ".notice")
    assert not engine.endpoint(endpoint_id).paused


def test_a_form_whose_result_is_not_known_is_not_acted_on_again_and_keeps_what_was_typed(engine, admin, monkeypatch):
    def lose_the_database(*arguments, **fields):
        raise Unavailable("The connection broke.")

    form = admin.get("/endpoints/new?tenant=acme")
    with monkeypatch.context() as patch:
        patch.setattr(creating, "create_endpoint", lose_the_database)
        fill(form, status=503, url="http://127.0.0.1/typed")

    assert "it is not known whether it took effect" in words(fill(form, status=409))
    assert not engine.rows(Endpoint)
    restored = admin.get("/endpoints/new?tenant=acme")
    assert "It may have been saved" in words(restored)
    fill(restored)
    assert [endpoint.url for endpoint in engine.rows(Endpoint)] == ["http://127.0.0.1/typed"]
