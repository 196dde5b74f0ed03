"""Tests setting, showing and lifting freezes in the console."""

import pytest

from tests.support.engine import ids
from tests.support.web.console import fill, marked, on_both_databases, press, stats, words
from webhooks_admin.db.models import Freeze
from webhooks_admin.installation import workers
from webhooks_admin.web.console.incidents import freeze_banners


def freeze(admin, **values):
    return fill(admin.get("/freezes/new"), **values).follow()


@on_both_databases
def test_two_clicks_stop_everything_and_lifting_sends_what_waited(engine, admin, emit):
    overview = press(press(admin.get("/"), "Freeze sending"), "Freeze now")
    waiting = [emit().deliveries[0].id, emit("globex").deliveries[0].id]

    assert "Sending is frozen for all messages." in words(overview, "#freezes")
    assert engine.run() == []
    question = press(admin.get("/endpoints"), "Lift")
    assert "2 deliveries wait." in words(question, "#form")
    assert words(press(question, "Lift and send"), "#freezes") == ""
    assert sorted(ids(engine.run())) == waiting
    assert {"Freeze set", "Freeze lifted"} <= {cell.contents[0] for cell in admin.get("/audit").html.select("td.fill")}


def test_a_narrowed_freeze_is_on_every_page_and_a_read_only_operator_cannot_act(site, engine, admin, emit):
    freeze(admin, tenant="acme", event_type="invoice.*", tag="v2", reason="<b>bad</b> deploy")
    emit(tags=["v2"])
    others = [emit(), emit("globex", tags=["v2"]), emit(event_type="other", tags=["v2"])]
    viewer = site.operator("viewer", read_only=True)

    assert sorted(ids(engine.run())) == [each.deliveries[0].id for each in others]
    for path in ("/", "/messages", "/deliveries", "/operators", "/retractions"):
        page = viewer.get(path)
        assert words(page, "#freezes") == (
            "Sending is frozen for messages of acme of the type invoice.* with the tag v2 . 1 delivery waits. "
            "admin (console) set the freeze just now : <b>bad</b> deploy"
        )
        assert not page.html.select("a[href*='/freezes/'], a[href*='/retractions/new']")


@pytest.mark.parametrize("values", [{"tenant": "Acme"}, {"event_type": "a*b"}, {"reason": "x" * 501}])
def test_bad_input_is_marked_and_freezes_nothing(engine, admin, emit, values):
    assert marked(fill(admin.get("/freezes/new"), status=422, **values)).keys() == values.keys()
    assert engine.rows(Freeze) == []


def test_freezing_and_lifting_twice_late_or_from_a_second_tab_act_once(engine, admin, emit):
    first, second = admin.get("/freezes/new"), admin.get("/freezes/new")
    fill(first)
    fill(first)
    assert "That freeze was in force already." in words(fill(second).follow())
    assert len(engine.rows(Freeze)) == 1

    stale = admin.get("/")
    first, second = press(stale, "Lift"), press(stale, "Lift")
    assert "The freeze is lifted." in words(fill(first).follow())
    freeze(admin, reason="another")
    assert "The freeze is lifted." in words(fill(first).follow())
    assert "not in force any more" in words(fill(second).follow())
    assert "not in force any more" in words(press(stale, "Lift", status=303).follow())
    assert [each.reason for each in engine.rows(Freeze)] == ["another"]


@on_both_databases
def test_the_overview_is_not_green_and_calls_only_deliveries_that_are_not_frozen_late(site, engine, admin, emit):
    freeze(admin, tag="bad")
    emit(tags=["bad"])

    def overview_later():
        engine.clock.advance(minutes=5)
        site.do(workers.beat, "worker", 0)
        return admin.get("/")

    page = overview_later()
    assert words(page, "#overview .banner h2") == "A freeze is in force"
    assert stats(page)["Oldest due delivery"] == "None"
    emit()
    page = overview_later()
    assert words(page, "tbody .badge") == "Late"
    assert stats(page)["Oldest due delivery"] == "5 min"


@pytest.mark.parametrize("parked", [False, True])
def test_a_customer_sees_that_a_delivery_is_frozen_but_not_why_or_by_whom(site, engine, admin, emit, parked):
    freeze(admin, tag="bad", reason="our mistake")
    frozen, customer = emit(tags=["bad"]).deliveries[0].id, site.customer()
    if parked:
        engine.run()

    assert "our mistake" in words(admin.get(f"/deliveries/{frozen}"), "#delivery .banner")
    page = customer.get(f"/portal/deliveries/{frozen}")
    assert words(page, ".banner h2") == "It waits because sending is frozen"
    assert "our mistake" not in page.text
    assert "admin (console)" not in page.text
    assert "0 frozen" in words(customer.get("/portal/deliveries"), "tbody")
    assert "frozen" not in words(admin.get(f"/deliveries/{emit().deliveries[0].id}"), "#delivery")


def test_the_count_is_bounded_and_says_so(admin, emit, monkeypatch):
    monkeypatch.setattr(freeze_banners, "ROWS_PER_PAGE", 4)
    freeze(admin, tenant="acme")
    for _ in range(5):
        emit()

    assert "At least 4 deliveries wait." in words(admin.get("/operators"), "#freezes")
    assert words(freeze(admin), "#freezes").count("At least 2 deliveries wait.") == 2
