"""Tests the console's search box."""

import logging
import unicodedata

import pytest

from tests.support.engine import OK
from tests.support.publishing import publish_message
from tests.support.web.console import fill, listed, marked, on_both_databases, press, words
from webhooks_admin.endpoints import lifecycle
from webhooks_admin.logs import JsonFormatter, TextFormatter
from webhooks_admin.publishing import publisher
from webhooks_admin.reports import search as searching

TRACE = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"


@pytest.fixture
def search(admin):
    return lambda text: admin.get("/search", {"q": text})


@on_both_databases
def test_search_takes_any_id_a_key_a_tenant_or_a_url(site, search):
    things = site.furnish("acme")
    site.furnish("globex")

    for kind in ("endpoints", "messages", "deliveries", "redeliveries"):
        wanted = getattr(things, kind)
        assert search(f' webhook-id: "{wanted.upper()}" ').location == f"http://localhost/{kind}/{wanted}"
    assert search(things.attempts).location.endswith(f"/deliveries/{things.deliveries}#{things.attempts}")
    assert listed(search("acme-key"), "msg") == [things.messages]
    assert listed(search(site.engine.endpoint(things.endpoints).url), "ep") == [things.endpoints]
    assert words(search("cme"), "main h2") == "Tenants Endpoints"
    for nothing in ("%", "a_me", "msg_" + "0" * 32):
        assert "Nothing was found" in search(nothing)


def test_a_key_that_holds_an_id_finds_its_own_message_first(site, engine, search):
    endpoint_id = engine.add_endpoint()
    first = site.publish()

    for named in (first.id, endpoint_id):
        keyed = site.publish(key=f"follow-up:{named}")

        links = search(f"follow-up:{named}").html.select("td.name a, .rows a")
        assert [link["href"].rpartition("/")[2] for link in links] == [keyed.id, named]


def test_a_line_of_our_own_log_opens_its_delivery(engine, search, caplog):
    engine.add_endpoint()
    delivery_id = engine.publish()
    with caplog.at_level(logging.INFO):
        engine.run(OK)
    [record] = [record for record in caplog.records if record.msg == "attempt"]

    for formatter in (TextFormatter(), JsonFormatter()):
        assert search(formatter.format(record)).location.endswith(f"/deliveries/{delivery_id}")


def test_a_line_whose_delivery_is_gone_offers_what_else_it_names(engine, search):
    endpoint_id = engine.add_endpoint()

    page = search(f"endpoint_id={endpoint_id} delivery_id=dlv_{'0' * 32}")

    assert words(page, ".rows") == f"Endpoint {endpoint_id}"


@on_both_databases
def test_a_short_id_is_found_however_it_is_typed_and_only_in_its_own_tenant(site, engine, admin, search):
    engine.add_endpoint()
    message = site.publish()

    for name, wanted in (("messages", message.id), ("deliveries", message.deliveries[0].id)):
        shown = words(admin.get(f"/{name}"), "td.name .sub code")
        for typed in (shown, shown.replace("…", "...").upper(), f"{wanted[:4]}…{wanted[-6:]}"):
            assert search(typed).location.endswith(f"/{name}/{wanted}")
        assert wanted in words(search(wanted[-6:]), ".rows")
    stranger = site.customer("globex")
    assert "Nothing was found" in stranger.get(stranger.home.replace("endpoints/new", "search"), {"q": shown})


def test_the_short_id_of_a_list_is_found_behind_any_amount_of_newer_history(engine, admin, search, clock, monkeypatch):
    monkeypatch.setattr(searching, "_MOST_IDS_READ", 3)
    engine.add_endpoint()
    old = engine.publish()
    shown = words(admin.get("/deliveries"), "td.name .sub code")
    clock.advance(20)
    engine.publish_many(5)

    assert search(shown).location.endswith(old)


def test_a_deleted_endpoint_is_found_by_its_url(engine, search):
    endpoint_id = engine.add_endpoint(url="http://127.0.0.1/retired")
    engine.do(lifecycle.delete, endpoint_id)

    page = search("http://127.0.0.1/retired")

    assert listed(page, "ep") == [endpoint_id]
    assert "Deleted" in words(page, "tbody")


@on_both_databases
def test_letter_case_makes_no_difference_beyond_ascii_either(engine, admin, search):
    wanted = engine.add_endpoint(description="MÜLLER (GROSSHANDEL) Ωμέγα")
    engine.add_endpoint(description="Muller")

    for typed in ("müller", unicodedata.normalize("NFD", "Müller"), "ller (großhandel)", "ωΜΈΓΑ"):
        assert listed(search(typed), "ep") == listed(admin.get("/endpoints", {"q": typed}), "ep") == [wanted]
    for nothing in ("mü.ler", "ü[", "ü\\", "ü*"):
        assert "Nothing was found" in search(nothing)


@on_both_databases
def test_a_tag_shows_what_became_of_its_messages_and_a_customer_only_their_own(site, engine, admin, search):
    tag = "order <b>&8812"
    engine.add_endpoint()
    own, other, _ = (
        site.do(publish_message, publisher.NewMessage(tenant, "a", b"1", tags=[text], traceparent=TRACE))
        for tenant, text in (("acme", tag), ("globex", tag), ("acme", f"{tag}0"))
    )
    engine.run(OK)

    found = search(f" {tag} ")
    assert listed(found, "msg") == [other.id, own.id]
    assert f"1 succeeded {tag}" in words(found)
    assert listed(press(found, "Their deliveries"), "dlv") == [own.deliveries[0].id]
    page = admin.get(f"/messages/{own.id}")
    assert TRACE in words(page)
    assert listed(press(page, tag), "msg") == [own.id]
    customer = site.customer()
    for path, name in (("/portal/search", "q"), ("/portal/messages", "tag")):
        assert listed(customer.get(path, {name: tag}).maybe_follow(), "msg") == [own.id]


def test_a_message_and_its_deliveries_show_a_long_tag_whole_and_the_traceparent(site, engine, admin):
    tag = "customer:" + "0123456789" * 8
    engine.add_endpoint()
    message = site.do(publish_message, publisher.NewMessage("acme", "a", b"1", tags=[tag], traceparent=TRACE))
    for path in f"/messages/{message.id}", f"/deliveries/{message.deliveries[0].id}":
        for page in admin.get(path), site.customer().get(f"/portal{path}").maybe_follow():
            assert f"Tags {tag} Traceparent {TRACE}" in words(page)


def test_a_uid_is_set_by_an_operator_found_by_search_and_kept_through_a_customers_edit(site, engine, admin, search):
    engine.add_endpoint(uid="taken")
    form, values = admin.get("/endpoints/new"), {"tenant": "acme", "url": "http://127.0.0.1/"}
    refused = fill(form, status=422, uid="taken", **values)
    assert "another endpoint" in marked(refused)["uid"]
    assert "billing-eu" in words(fill(refused, uid=" billing-eu ").follow(), ".facts")

    [endpoint_id] = listed(search("Billing"), "ep")
    assert "uid" in marked(fill(admin.get(f"/endpoints/{endpoint_id}/edit"), status=422, uid="taken"))
    edit = site.customer().get(f"/portal/endpoints/{endpoint_id}/edit").maybe_follow()
    assert "uid" not in edit.forms["form"].fields
    fill(edit, description="Mine")
    assert (engine.endpoint(endpoint_id).description, engine.endpoint(endpoint_id).uid) == ("Mine", "billing-eu")


@pytest.mark.parametrize("label", ["idempotency_key", "tags", "ordering_key"])
def test_a_search_with_more_messages_than_it_shows_leads_to_all_and_says_that_case_counts(site, admin, search, label):
    given = {label: ["Order-7"] if label == "tags" else "Order-7"}
    batch = [publisher.NewMessage(f"tenant-{number}", "a", b"1", **given) for number in range(25)]

    site.do(publisher.publish_batch, batch[:20])
    assert not search("Order-7").html.select(".foot")
    site.do(publisher.publish_batch, batch[20:])

    found = search("Order-7")
    assert (len(listed(found, "msg")), words(found, ".foot")) == (
        20,
        "These are the first 20, and there are more. See all",
    )
    assert len(listed(press(found, "See all"), "msg")) == 25
    assert "Nothing was found" in search("order-7")
    for page in search("order-7"), admin.get("/messages", {label.removesuffix("s"): "order-7"}):
        assert listed(page, "msg") == []
        assert "Letter case counts in tags" in words(page)


def test_a_search_with_more_tenants_endpoints_or_ids_than_it_shows_says_so(engine, search):
    endpoint_ids = engine.add_endpoints([f"shop-{number}" for number in range(25)])

    found = search("shop")

    tenants, endpoints = (found.goto(link["href"]) for link in found.html.select(".foot a"))
    assert (len(tenants.html.select("tbody tr")), len(listed(endpoints, "ep"))) == (25, 25)
    assert "There may be more" in words(search(" ".join(["ep_" + "f" * 32, *endpoint_ids])), ".foot")
