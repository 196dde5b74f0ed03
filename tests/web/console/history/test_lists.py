"""Tests the history lists' filters, paging, CSV export and search."""

import csv
import io

import pytest

from tests.support.engine import OK, fault, reply
from tests.support.web.console import fill, listed, marked, on_both_databases, press, words
from webhooks_admin.db import windows
from webhooks_admin.protocol.outcomes import ErrorCode, Outcome
from webhooks_admin.tenants import registry
from webhooks_admin.web.console.history import exports


def rows(answer):
    return list(csv.DictReader(io.StringIO(answer.body.decode("utf-8-sig"), newline="")))


def pages_from(page):
    yield page
    while onward := page.html.select_one("a[rel=next]"):
        page = page.goto(onward["href"])
        yield page


@on_both_databases
def test_each_filter_narrows_the_list_and_its_export_alike(site, engine, admin, clock):
    engine.add_endpoint("acme")
    other, made = engine.add_endpoint("globex"), []
    for tenant, event_type, answer in (("acme", "a", OK), ("acme", "b", reply(503)), ("globex", "a", fault("blocked"))):
        made.append(site.publish(tenant, event_type).deliveries[0].id)
        engine.run(lambda claim, answer=answer: answer if claim.delivery_id == made[-1] else reply(503))
        clock.advance(10)
    succeeded, retrying, failed = made
    expected = {
        "": [failed, retrying, succeeded],
        "tenant=+acme+": [retrying, succeeded],
        f"endpoint_id={other.upper()}": [failed],
        "status=Retrying&outcome=failed&tenant=acme": [retrying],
        "status=succeeded&outcome=succeeded": [succeeded],
        "error_code=BLOCKED": [failed],
        "status_code=503": [retrying],
        "status_code=200": [succeeded],
        "status_code=+5XX+": [retrying],
        "status_code=2xx": [succeeded],
        "status_code=4xx": [],
        "event_type=*": [failed, retrying, succeeded],
        "event_type=a": [failed, succeeded],
        "since=15s": [failed],
        "since=2026-11-07+12:00:05&until=2026-11-07T13:00:15%2B01:00": [retrying],
        "tenant=globex&event_type=b": [],
    }

    for query, wanted in expected.items():
        for name, column in (("deliveries", "id"), ("attempts", "delivery_id")):
            page = admin.get(f"/{name}?{query}")
            assert listed(page, "dlv") == wanted, (name, query)
            assert [row[column] for row in rows(press(page, "Export CSV"))] == wanted
    assert "503 http_status reply 503" in words(admin.get("/attempts"), "tbody")


def test_a_bad_filter_is_marked_and_kept(admin):
    form = admin.get("/deliveries")
    for field, typed in (("since", "whenever"), ("status_code", "5x"), ("endpoint_id", "billing"), ("tenant", "a b")):
        page = fill(admin.get(form.request.path), "filters", 422, **{"event_type": "kept", field: typed})

        assert list(marked(page)) == [field]
        assert [page.forms["filters"][name].value for name in (field, "event_type")] == [typed, "kept"]


@on_both_databases
def test_paging_keeps_the_filter_and_neither_skips_nor_repeats_while_more_arrives(engine, admin):
    engine.add_endpoint("acme")
    engine.add_endpoint("globex")
    engine.publish("globex")
    published = engine.publish_many(101)
    engine.run(OK)
    first_pages = {name: admin.get(f"/{name}?tenant=acme") for name in ("deliveries", "attempts", "messages")}
    engine.publish()
    engine.run(OK)

    for name, prefix in (("deliveries", "dlv"), ("attempts", "att"), ("messages", "msg")):
        found = [listed(page, prefix) for page in pages_from(first_pages[name])]
        assert [len(part) for part in found] == [50, 50, 1]
        assert len({one for part in found for one in part}) == len(published)


@on_both_databases
def test_a_rare_match_deep_in_the_history_is_reached_by_looking_further_back(site, engine, admin, monkeypatch):
    monkeypatch.setattr(windows, "WINDOW", 4)
    monkeypatch.setattr(exports, "CHUNK", 3)
    engine.add_endpoint()
    rare = site.publish(event_type="rare").deliveries[0].id
    engine.run(OK)
    engine.publish_many(10)
    engine.run(OK)

    pages = list(pages_from(admin.get("/attempts?event_type=rare")))

    assert "The older history has not been searched yet" in words(pages[0])
    assert [listed(page, "dlv") for page in pages] == [[], [], [rare]]
    assert [row["delivery_id"] for row in rows(admin.get("/attempts.csv?event_type=rare"))] == [rare]
    assert len({row["id"] for row in rows(admin.get("/deliveries.csv"))}) == 11


@pytest.mark.parametrize("name", ["deliveries", "attempts"])
def test_no_exported_cell_can_act_as_a_formula(site, engine, admin, name):
    harmless = 'Größe, "quoted"\nand 1+1=2'
    excerpts = ["=1+1", "+1", "-1", "@SUM(1)", "\t=1", "\r=1", " =1", "\n=1", "a;=1", 'a;"=1', "a\n=1", "＝1", harmless]
    engine.add_endpoint("-tenant")
    for excerpt in excerpts:
        site.publish("-tenant", "-1-1")
        engine.run(Outcome(ErrorCode.HTTP_STATUS, "=1", 500, excerpt=excerpt))

    export = admin.get(f"/{name}.csv")

    assert [row["response_excerpt"].replace("'", "") for row in rows(export)] == excerpts[::-1]
    assert rows(export)[0]["response_excerpt"] == harmless
    for separator in ",;\t":
        cells = [cell for row in csv.reader(io.StringIO(export.text, newline=""), delimiter=separator) for cell in row]
        assert [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@＝"))] == []


@on_both_databases
def test_tenants_are_paged_by_name_with_their_trouble(site, admin):
    names = [f"{prefix}{number}" for prefix in ("a-", "A.", "_b") for number in range(20)]
    site.do(registry.ensure_tenants, names)
    site.furnish("acme")

    found = [link.text for page in pages_from(admin.get("/tenants")) for link in page.html.select("td.fill a")]

    assert sorted(found) == sorted([*names, "acme"])
    assert words(admin.get("/tenants?q=ACM"), "tbody").startswith("acme 1 needs attention 1 ")


def test_the_same_time_in_both_fields_selects_all_of_that_day_minute_or_second(site, engine, admin, clock):
    engine.add_endpoint()
    made = []
    for step in ({"seconds": 5}, {"seconds": 30}, {"hours": 3}, {"hours": 12}):
        clock.advance(**step)
        made.append(engine.publish())
    expected = {"2026-11-07": made[:3], "Nov 7, 12:00": made[:2], "Nov 7, 13:00:05 GMT+1": made[:1], "today": made[3:]}

    for typed, wanted in expected.items():
        assert listed(admin.get("/deliveries", {"since": typed, "until": typed}), "dlv") == wanted[::-1], typed
    assert listed(admin.get("/deliveries?since=2026-11-07&until=2026-11-08"), "dlv") == made[2::-1]


def test_a_start_in_the_future_is_refused_with_the_present_time(admin):
    page = admin.get("/messages?since=2026-11-07+13:00", status=422)

    assert "13:00:00 UTC is in the future; it is 2026-11-07 12:00:00 UTC now" in marked(page)["since"]


@pytest.mark.parametrize("name", ["deliveries", "attempts"])
def test_an_export_begins_with_the_mark_by_which_excel_knows_utf8(admin, name):
    assert admin.get(f"/{name}.csv").body.startswith(b"\xef\xbb\xbfid,")


@on_both_databases
def test_an_event_type_filter_takes_a_prefix_as_a_subscription_does(site, engine, admin):
    engine.add_endpoint()
    names = ("in_voice.paid", "in_voice.item.added", "in_voice", "in_voices.paid", "In_voice.paid", "inXvoice.paid")
    messages = [site.publish(event_type=name) for name in names]
    engine.run(OK)

    assert listed(admin.get("/messages?event_type=in_voice.*"), "msg") == [messages[1].id, messages[0].id]
    for name in ("deliveries", "attempts"):
        assert listed(admin.get(f"/{name}?event_type=in_voice.*"), "dlv") == [
            m.deliveries[0].id for m in messages[1::-1]
        ]
    assert "a prefix (invoice.*)" in marked(admin.get("/messages?event_type=*.paid", status=422))["event_type"]


@on_both_databases
def test_failures_are_on_the_first_page_however_many_successes_are_newer(engine, admin, monkeypatch):
    monkeypatch.setattr(windows, "WINDOW", 4)
    engine.add_endpoint()
    made = []
    for answer in (reply(503), fault("timeout"), Outcome(status_code=409)):
        made.append(engine.publish())
        engine.run(answer)
    engine.publish_many(10)
    engine.run(OK)
    refused, timed_out, accepted = made

    assert listed(admin.get("/attempts?outcome=failed"), "dlv") == [timed_out, refused]
    assert listed(admin.get("/attempts?outcome=failed&tenant=acme"), "dlv") == [timed_out, refused]
    for name in ("deliveries", "attempts"):
        assert listed(admin.get(f"/{name}?status_code=5xx"), "dlv") == [refused]
        assert listed(admin.get(f"/{name}?status_code=409"), "dlv") == [accepted]
