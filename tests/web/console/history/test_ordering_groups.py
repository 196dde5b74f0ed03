"""Tests how ordering groups are shown on an ordered endpoint's page and on its deliveries' pages."""

import pytest

from tests.support.engine import OK, ids, reply
from tests.support.web.console import fill, listed, on_both_databases, press, words
from webhooks_admin.endpoints import editing, lifecycle
from webhooks_admin.queue import backlog_changes
from webhooks_admin.reports import charts, ordering_groups
from webhooks_admin.reports.situation import read_situation
from webhooks_admin.reports.verdict import QueueState

FOR_AN_HOUR = reply(500, retry_after=3600)


@pytest.fixture
def endpoint_id(engine):
    return engine.add_endpoint(ordered=True)


@pytest.fixture
def group(engine, endpoint_id):
    """Provide an ordering group of three deliveries, the first of which is waiting for a retry."""
    deliveries = engine.publish_keyed(["<order> 1"] * 3)
    engine.run(FOR_AN_HOUR)
    return deliveries


@pytest.fixture(params=["console", "portal"])
def get(request, site):
    visitor, prefix = (site.operator(), "") if request.param == "console" else (site.customer(), "/portal")
    return lambda path: visitor.get(prefix + path).maybe_follow()


@on_both_databases
def test_a_waiting_delivery_names_the_one_that_it_waits_for(group, get):
    page = get(f"/deliveries/{group[2]}")

    assert "ordering key <order> 1 in order, and 2 deliveries are ahead" in words(page, ".banner")
    assert "has failed 1 time" in words(page, ".banner")
    first_page = page.goto(page.html.select_one(".banner p a")["href"])
    assert f"Delivery {group[0]}" in words(first_page, ".facts")
    assert "Holds back 2 later deliveries" in words(first_page, ".facts")


def test_a_waiting_delivery_says_what_the_first_of_its_group_is_doing(engine, endpoint_id, admin):
    _, second = engine.publish_keyed([None, None])
    assert "no ordering key in order" in words(admin.get(f"/deliveries/{second}"))
    assert "has had no attempt yet" in words(admin.get(f"/deliveries/{second}"))

    engine.claim()
    engine.do(lifecycle.pause, endpoint_id)
    assert "is being sent. Every ordering group waits because the endpoint is paused" in words(
        admin.get(f"/deliveries/{second}")
    )


def test_the_date_that_stands_for_waiting_in_order_is_shown_nowhere(engine, endpoint_id, group, admin, monkeypatch):
    paths = ["/deliveries", "/deliveries.csv", f"/endpoints/{endpoint_id}", *(f"/deliveries/{each}" for each in group)]
    assert "waits in order" in words(admin.get("/deliveries"), "tbody")
    assert [path for path in paths if "9000-" in admin.get(path).text] == []

    monkeypatch.setattr(backlog_changes, "CHUNK", 1)
    engine.do(editing.update_endpoint, endpoint_id, ordered=False)
    assert [path for path in paths if "9000-" in admin.get(path).text] == []


@on_both_databases
def test_stuck_groups_are_listed_with_those_that_hold_others_back_first(engine, endpoint_id, admin, monkeypatch):
    alone, _, first, _ = engine.publish_keyed([None, "also alone", "b", "b"])
    assert not admin.get(f"/endpoints/{endpoint_id}").html.select("#stuck-groups")
    engine.run(FOR_AN_HOUR)
    monkeypatch.setattr(ordering_groups, "MOST_LISTED", 2)

    page = admin.get(f"/endpoints/{endpoint_id}")

    assert listed(page, "dlv")[:2] == [first, alone]
    assert (words(page, "#stuck-groups td.name"), words(page, "[data-label='Behind it']")) == ("b No key", "1 0")
    assert "All that are retrying" in words(page, "#stuck-groups")


def test_an_unordered_endpoints_pages_say_nothing_of_ordering_groups(engine, admin):
    endpoint_id = engine.add_endpoint()
    _, second = engine.publish_keyed("aa")
    engine.run(FOR_AN_HOUR)

    for path in (f"/endpoints/{endpoint_id}", f"/deliveries/{second}"):
        assert "ordering group" not in words(admin.get(path))


def retry_form(page):
    return page.forms[page.html.find_all("form").index(page.html.select_one("#stuck-groups form"))]


def test_retry_now_sends_that_group_alone_and_a_second_tab_is_told_what_became_of_it(engine, endpoint_id, group, get):
    engine.publish_keyed("z")
    engine.run(FOR_AN_HOUR)
    first, second, third, late = (retry_form(get(f"/endpoints/{endpoint_id}")) for _ in range(4))

    page = first.submit().follow()
    assert (words(page, ".notice"), page.request.path.endswith(endpoint_id)) == ("The delivery is due now.", True)
    second.submit()
    claims = engine.claim()
    assert "its status is sending" in words(third.submit().follow(), ".notice")
    engine.finish(claims)
    assert ids(claims) + ids(engine.run()) == group
    assert "its status is succeeded" in words(late.submit().follow(), ".notice")
    assert engine.run() == []


def test_retry_now_says_that_a_pause_still_holds(engine, endpoint_id, group, admin):
    engine.do(lifecycle.pause, endpoint_id)

    page = press(admin.get(f"/deliveries/{group[1]}"), "Retry the first now")

    assert (words(page, ".notice"), engine.run()) == ("The delivery goes when the endpoint is resumed.", [])
    engine.do(lifecycle.resume, endpoint_id)
    assert ids(engine.run()) == group


def test_cancelling_the_first_frees_its_group_and_a_second_tab_cancels_no_other(engine, endpoint_id, group, get):
    question, second_tab = (press(get(f"/endpoints/{endpoint_id}"), "Cancel") for _ in range(2))
    assert "Its ordering group continues without it" in words(question)

    page = fill(question).follow()
    fill(second_tab)

    assert (page.request.path.endswith(endpoint_id), page.html.select("#stuck-groups")) == (True, [])
    assert ids(engine.run()) == group[1:]


def test_one_who_may_only_read_sees_stuck_groups_without_their_buttons(site, endpoint_id, group):
    page = site.operator(read_only=True).get(f"/endpoints/{endpoint_id}")

    assert "<order> 1" in words(page, "#stuck-groups")
    assert not page.html.select("#stuck-groups button, #stuck-groups .button")


@pytest.fixture
def others_arrive(engine, group):
    """Let a message with another key arrive, so that the endpoint is no longer failing."""
    engine.clock.advance(1)
    engine.publish_keyed(["another"])
    engine.run(OK)


@on_both_databases
def test_an_endpoint_that_accepts_all_but_one_group_needs_attention_until_that_group_moves(
    site, engine, endpoint_id, group, others_arrive, admin
):
    healthy = engine.add_endpoint(ordered=True)

    def in_state(state):
        found = listed(admin.get("/endpoints", {"state": state}), "ep")
        assert listed(site.customer().get("/portal/endpoints", {"state": state}).maybe_follow(), "ep") == found
        return found

    overview = admin.get("/")
    assert words(overview, "tbody .badge") == "Stuck"
    assert listed(overview, "ep") == [endpoint_id]
    assert "Messages with the ordering key <order> 1 wait for a retry" in words(overview, "td.fill")
    assert listed(press(overview, "All 1"), "ep") == [endpoint_id]
    assert (in_state("attention"), in_state("healthy")) == ([endpoint_id], [healthy])
    assert words(admin.get(f"/endpoints/{endpoint_id}"), "h1 .badge") == "Stuck"
    assert words(admin.get("/endpoints"), "tbody .badge") == "Healthy Stuck"
    assert words(admin.get("/tenants"), "tbody .badge") == "1 needs attention"
    stranger = site.customer("globex")
    assert listed(stranger.get("/portal/endpoints", {"state": "attention"}).maybe_follow(), "ep") == []

    engine.do(lifecycle.retry_now, endpoint_id)
    engine.run(OK)

    assert (in_state("attention"), in_state("healthy")) == ([], [healthy, endpoint_id])
    assert "Needs attention" not in words(admin.get("/"))
    assert words(admin.get("/tenants"), "tbody .badge") == "Healthy No endpoints"


def test_a_retry_that_holds_nothing_back_leaves_the_endpoint_healthy(engine, endpoint_id, admin):
    engine.publish_keyed(["alone"])
    engine.run(FOR_AN_HOUR)
    engine.clock.advance(1)
    engine.publish_keyed(["another"])
    engine.run(OK)

    assert words(admin.get(f"/endpoints/{endpoint_id}"), "h1 .badge") == "Healthy"
    assert "Needs attention" not in words(admin.get("/"))


def test_a_stuck_endpoint_that_is_paused_or_late_as_well_is_counted_once(engine, endpoint_id, others_arrive, admin):
    engine.publish_keyed(["late"])
    engine.clock.advance(minutes=3)
    with engine.store.read() as tx:
        assert read_situation(tx, charts.DAY).facts(QueueState.USABLE).troubled == 1

    engine.do(lifecycle.pause, endpoint_id)

    assert words(admin.get("/"), "tbody .badge") == "Paused"


@on_both_databases
def test_an_ordering_key_finds_its_messages_and_a_customer_only_their_own(site, engine, group, others_arrive, admin):
    engine.add_endpoint("globex")
    foreign = engine.publish_keyed(["<order> 1"], "globex")
    [theirs], own = ([engine.delivery(each).message_id for each in reversed(some)] for some in (foreign, group))

    found = admin.get("/search", {"q": "<order> 1"})

    assert words(found, "main h2") == "Messages with this ordering key"
    assert listed(found, "msg") == [theirs, *own]
    assert listed(press(admin.get(f"/messages/{own[0]}"), "<order> 1"), "msg") == own
    for path, name in (("/portal/search", "q"), ("/portal/messages", "ordering_key")):
        assert listed(site.customer().get(path, {name: "<order> 1"}).maybe_follow(), "msg") == own
