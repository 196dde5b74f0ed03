import pytest

from tests.support.engine import OK, fault, reply
from tests.support.event_types import save_event_type
from tests.support.web.console import fill, listed, marked, on_both_databases, press, stats, words
from webhooks_admin.db.models import AuditEntry, Endpoint
from webhooks_admin.endpoints import editing, lifecycle, validation
from webhooks_admin.installation import workers

SECRET = "whsec_" + "A" * 32


def secrets_of(site, endpoint_id):
    return site.store.vault.unseal(endpoint_id, site.engine.endpoint(endpoint_id).sealed)


def test_an_endpoint_is_added_as_people_type_it(site, engine, admin):
    site.do(save_event_type, "invoice.paid", "An invoice was paid.", None, None)

    page = fill(
        admin.get("/endpoints/new?tenant=acme"),
        url="  http://127.0.0.1/hook\t",
        description="First\r\nSecond",
        listed_types=True,
        event_types="order.*;  user.created,, ",
        headers="\r\n X-Token:  a:b \r\n\r\n",
        rate_limit_per_minute=" 1,200 ",
        secret=f" {SECRET} ",
    ).follow()

    [endpoint] = engine.rows(Endpoint)
    assert (endpoint.tenant, endpoint.url, endpoint.description) == ("acme", "http://127.0.0.1/hook", "First\nSecond")
    assert endpoint.event_types == ["invoice.paid", "order.*", "user.created"]
    assert secrets_of(site, endpoint.id).headers == {"X-Token": "a:b"}
    assert "1,200 a minute" in words(page)
    assert SECRET not in page
    assert words(press(page, "Reveal secret"), "#value") == SECRET


def test_a_refused_form_keeps_what_was_typed_and_marks_the_field(site, engine, admin):
    site.do(save_event_type, "invoice.paid", "", None, None)
    good = {"tenant": "acme", "url": "http://127.0.0.1/", "description": "Billing", "headers": "X-A: 1", "key_id": "k"}
    mistakes = [
        ("tenant", "a b", "letters, digits"),
        ("url", "", "required"),
        ("url", "ftp://127.0.0.1/", "https"),
        ("event_types", "invoice*", "invoice.*"),
        ("headers", "X-A: 1\nX-B 2", "line 2 has no colon"),
        ("headers", "HOST: a", "HOST"),
        ("rate_limit_per_minute", "1.5", "whole number"),
        ("key_id", "é", "ASCII"),
        ("secret", "hunter2", "whsec_"),
    ]

    for field, typed, cause in mistakes:
        values = {**good, "signing": "rfc9421", field: typed}
        page = fill(admin.get("/endpoints/new"), status=422, listed_types=True, **values)

        assert list(marked(page)) == [field]
        assert cause in marked(page)[field]
        assert {name: page.forms["form"][name].value for name in values} == values
        assert page.forms["form"]["listed_types"].checked
    assert not engine.rows(Endpoint)


def test_six_mistakes_give_six_messages_in_one_answer(engine, admin):
    mistakes = {
        "tenant": "a b",
        "url": "ftp://127.0.0.1/",
        "event_types": "invoice*",
        "headers": "HOST: a",
        "rate_limit_per_minute": "1.5",
        "secret": "hunter2",
    }

    page = fill(admin.get("/endpoints/new"), status=422, **mistakes)

    assert list(marked(page)) == list(mistakes)
    assert len(set(marked(page).values())) == len(page.html.select(".error")) == 6
    assert not engine.rows(Endpoint)


def test_a_field_that_was_not_sent_keeps_its_value(site, engine, admin):
    fields = {"event_types": ["order.*"], "headers": {"X-Token": "value"}, "key_id": "k", "rate_limit_per_minute": 0}
    endpoint_id = engine.add_endpoint(description="Old", signing="rfc9421", **fields)
    before = validation.masked_fields(engine.endpoint(endpoint_id)), secrets_of(site, endpoint_id)

    admin.post(f"/endpoints/{endpoint_id}/edit", {"csrf_token": admin.csrf_token, "description": "New"}, status=303)

    assert validation.masked_fields(engine.endpoint(endpoint_id)) == {**before[0], "description": "New"}
    assert secrets_of(site, endpoint_id) == before[1]


def test_saving_the_form_untouched_changes_nothing(site, engine, admin):
    site.do(save_event_type, "invoice.paid", "", None, None)
    endpoint_id = engine.add_endpoint(
        url="http://user:url-password@127.0.0.1/?a=%2F",
        description="Two\nlines",
        headers={"X-Token": "header-value"},
        event_types=["order.*", "invoice.paid"],
        rate_limit_per_minute=0,
        signing="ed25519",
    )
    before, form = secrets_of(site, endpoint_id), admin.get(f"/endpoints/{endpoint_id}/edit")

    fill(form)

    assert [value for value in ("url-password", "header-value") if value in form] == []
    assert secrets_of(site, endpoint_id) == before
    assert not engine.rows(AuditEntry, AuditEntry.action == "endpoint.updated")
    assert "Endpoint updated : description" in words(fill(form, description="").follow())


@pytest.mark.parametrize("area", ["", "/portal"])
def test_a_new_origin_gets_no_header_value_that_was_not_typed_again(site, engine, admin, area):
    endpoint_id = engine.add_endpoint(url="http://127.0.0.1/old", headers={"Authorization": "hidden"})
    visitor, path = site.customer() if area else admin, f"{area}/endpoints/{endpoint_id}/edit"

    for elsewhere in ("http://127.0.0.2/old", "http://127.0.0.1:81/old", "https://127.0.0.1/old"):
        assert "given again" in marked(fill(visitor.get(path), status=422, url=elsewhere))["headers"]
    visitor.post(path, {"csrf_token": visitor.csrf_token, "url": "http://127.0.0.2/"}, status=422)
    fill(visitor.get(path), url="HTTP://127.0.0.1:80/new")
    assert secrets_of(site, endpoint_id).headers == {"Authorization": "hidden"}
    fill(visitor.get(path), url="http://127.0.0.2/", headers="Authorization: typed")
    assert secrets_of(site, endpoint_id).headers == {"Authorization": "typed"}


def test_rotating_gives_a_new_secret_and_tells_when_the_old_one_ends(engine, admin):
    page = admin.get(f"/endpoints/{engine.add_endpoint(secret=SECRET)}")
    refused = fill(press(page, "Rotate"), status=422, grace="soon")
    assert list(marked(refused)) == ["grace"]

    rotated = fill(refused, grace="2h").follow()

    assert "The previous key signs until 2026-11-07 14:00" in words(rotated)
    assert words(press(rotated, "Reveal secret"), "#value") not in ("", SECRET)


@pytest.mark.parametrize(
    ("signing", "grace", "advice"),
    [
        ("standard", "2h", "give it to the receiver"),
        ("rfc9421", "2h", "Only the old one signs for another 2 h. Have the receiver accept both"),
        ("github", "2h", "Only the old one signs"),
        ("rfc9421", "0", "give it to the receiver"),
    ],
)
def test_the_receiver_is_not_to_get_a_secret_that_does_not_sign_yet(engine, admin, signing, grace, advice):
    form = admin.get(f"/endpoints/{engine.add_endpoint(signing=signing)}/rotate-secret")

    assert ("carries one signature" in words(form)) == (signing != "standard")
    assert advice in words(fill(form, grace=grace).follow(), ".notice")


def test_a_rotation_cuts_a_running_grace_short_only_after_a_warning(site, engine, admin, clock):
    endpoint_id = engine.add_endpoint()
    path = f"/endpoints/{endpoint_id}/rotate-secret"
    other_tab = admin.get(path)
    fill(admin.get(path), grace="2h")
    rotated_once = secrets_of(site, endpoint_id)

    warned = fill(other_tab, status=409)
    assert "runs for another 2 h" in words(warned)
    assert list(marked(fill(warned, status=422))) == ["cut_short"]
    assert secrets_of(site, endpoint_id) == rotated_once
    fill(warned, grace="1h", cut_short=True)
    assert secrets_of(site, endpoint_id).previous_key == rotated_once.key
    clock.advance(hours=1)
    assert "runs for another" not in admin.get(path)


def test_an_ed25519_endpoint_reveals_only_its_public_key(engine, admin):
    page = press(admin.get(f"/endpoints/{engine.add_endpoint(signing='ed25519')}"), "Reveal secret")

    assert words(page, "#value").startswith("whpk_")


def test_an_endpoint_that_cannot_be_signed_for_is_saved_with_a_warning(admin):
    page = fill(admin.get("/endpoints/new"), tenant="acme", url="http://127.0.0.1/", signing="rfc9421").follow()

    assert "Requests cannot be signed" in words(page, ".banner")
    assert "Cannot sign" in words(admin.get("/"), "tbody")


@pytest.mark.parametrize(("verb", "reason"), [("Disable", "endpoint_disabled"), ("Delete", "endpoint_deleted")])
def test_disabling_and_deleting_ask_first_and_keep_the_history(engine, admin, verb, reason):
    path, delivery_id = f"/endpoints/{engine.add_endpoint()}", engine.publish()
    question = press(admin.get(path), verb)
    assert engine.state(delivery_id) == ("pending", 0)

    press(question, f"{verb} endpoint")

    assert engine.state(delivery_id) == ("cancelled", 0, reason)
    assert words(admin.get(path), "h1 .badge") == f"{verb}d"
    assert listed(admin.get(path), "dlv") == [delivery_id]


def test_a_paused_endpoint_holds_its_deliveries_until_it_is_resumed(engine, admin):
    path = f"/endpoints/{engine.add_endpoint()}"
    press(admin.get(path), "Pause")
    delivery_id = engine.publish()

    assert not engine.run()
    assert stats(admin.get(path))["Waiting"] == "1"
    press(admin.get(path), "Resume")
    engine.run()
    assert engine.state(delivery_id) == ("succeeded", 1)


def test_retry_now_ends_the_back_off(engine, admin):
    path = f"/endpoints/{engine.add_endpoint()}"
    engine.publish_many(2)
    engine.run(reply(500))

    assert words(press(admin.get(path), "Retry waiting deliveries now"), ".notice") == "2 deliveries are due now."
    assert len(engine.run()) == 2


@pytest.mark.parametrize(
    ("answer", "result"),
    [(OK, "The test succeeded: HTTP 200 OK"), (reply(401), "The test failed: HTTP 401"), (fault("tls"), "TLS failed")],
)
def test_a_test_shows_its_result(site, engine, admin, answer, result):
    site.do(workers.beat, "worker", 0)
    form = press(admin.get(f"/endpoints/{engine.add_endpoint()}"), "Send test")
    refused = fill(form, status=422, payload="{oops")
    assert list(marked(refused)) == ["payload"]

    sent = fill(refused, event_type="order.placed", payload='{"n": 1.10}')
    assert "on its way" in words(sent.follow(), "#test-result")
    engine.run(answer)

    assert result in words(sent.follow(), "#test-result")
    assert '"n" : 1.10' in words(press(sent.follow(), "See the attempt"), "pre.json")


@on_both_databases
def test_the_page_shows_its_figures_and_each_cause_leads_to_its_attempts(engine, admin):
    path = f"/endpoints/{engine.add_endpoint()}"
    for count, answer in ((4, OK), (3, reply(503)), (2, reply(404)), (1, fault("timeout"))):
        engine.publish_many(count)
        engine.run(answer)

    page = admin.get(path)

    assert {name: stats(page)[name] for name in ("Success rate", "Waiting")} == {"Success rate": "40%", "Waiting": "6"}
    assert stats(page)["Last success"] != "None"
    assert "Failing: Timed out" in words(page, ".banner")
    for cause, count in (("HTTP 503 Service Unavailable", 3), ("HTTP 404 Not Found", 2), ("Timed out", 1)):
        assert len(listed(press(page, cause), "att")) == count


def test_a_throttled_endpoint_says_how_long_its_backlog_will_take(engine, admin):
    path = f"/endpoints/{engine.add_endpoint(rate_limit_per_minute=10)}"
    engine.publish_many(31)
    assert len(engine.run()) == 1

    assert "At 10 a minute, the 30 due deliveries will take about 3 min" in words(admin.get(path), ".banner")


@on_both_databases
def test_the_list_filters_by_state_tenant_and_text(engine, admin):
    failing = engine.add_endpoint("globex")
    engine.publish("globex")
    engine.run(reply(500))
    healthy = engine.add_endpoint(description="100% Billing")
    paused, disabled, deleted = (engine.add_endpoint(url=f"http://127.0.0.1/100{n}") for n in range(3))
    for switch, endpoint_id in ((lifecycle.pause, paused), (lifecycle.disable, disabled), (lifecycle.delete, deleted)):
        engine.do(switch, endpoint_id)
    engine.do(editing.update_endpoint, paused, description="Spare")

    def found(**query):
        return listed(admin.get("/endpoints", query), "ep")

    assert found() == [disabled, paused, healthy, failing]
    states = {"healthy": healthy, "failing": failing, " Paused ": paused, "disabled": disabled, "deleted": deleted}
    assert {state: found(state=state) for state in states} == {state: [only] for state, only in states.items()}
    assert found(state="attention") == [disabled, paused, failing]
    assert found(tenant="globex") == [failing]
    assert found(q="100%") == found(q=" BILLING ") == [healthy]
    assert list(marked(admin.get("/endpoints", {"state": "asleep"}, status=422))) == ["state"]
