"""Tests previewing, starting, following and undoing retractions in the console, and what customers see of them."""

import csv
import io
from dataclasses import replace
from datetime import timedelta

import pytest

from tests.support.engine import OK, ids
from tests.support.web.console import fill, listed, marked, on_both_databases, press, stats, words
from webhooks_admin.db.models import Retraction
from webhooks_admin.endpoints import editing
from webhooks_admin.incidents import retractions
from webhooks_admin.values.times import EPOCH, parse_instant, rfc3339
from webhooks_admin.web.console.incidents import already_sent
from webhooks_admin.web.console.incidents.progress_words import describe

BAD = "/retractions/new?tag=bad"


def rows_of(response):
    return list(csv.DictReader(io.StringIO(response.body.decode("utf-8-sig"))))


@on_both_databases
@pytest.mark.parametrize("path", ["/messages", "/deliveries"])
def test_what_is_previewed_is_retracted_listed_exported_and_undone(engine, admin, emit, path, monkeypatch):
    monkeypatch.setattr(already_sent, "CHUNK", 2)
    sent = [emit(tenant, "-bad", tags=["bad"]) for tenant in ("acme", "acme", "acme", "globex")]
    engine.run()
    wrong, good = emit(tags=["bad"]), emit()

    preview = press(admin.get(f"{path}?tag=bad&since=1h"), "Retract these…")
    assert stats(preview) == {"Messages": "5", "To be cancelled": "1", "Already sent": "4"}
    assert listed(preview, "msg") == [each.id for each in (*sent, wrong)]
    later = emit(tags=["bad"])
    running = press(preview, "Retract 5 messages")
    assert running.html.select_one("#retraction")["data-live"] == "1"
    assert sorted(ids(engine.run())) == [good.deliveries[0].id, later.deliveries[0].id]

    [retraction_id] = listed(admin.get("/retractions"), "rtr")
    assert listed(admin.get("/audit"), "rtr") == [retraction_id]
    page = admin.get(f"/search?q={retraction_id}").follow()
    assert stats(page) == {"Messages": "5", "Cancelled": "1", "Already sent": "4"}
    assert words(page, "#already-sent tbody") == "acme 3 CSV globex 1 CSV"
    assert listed(press(page, "acme"), "dlv") == [each.deliveries[0].id for each in sent[:3]]
    assert [row["message_id"] for row in rows_of(press(page, "CSV"))] == [each.id for each in sent[:3]]
    everything = rows_of(press(page, "Export all as CSV"))
    assert [(row["message_id"], row["event_type"]) for row in everything] == [(each.id, "'-bad") for each in sent]
    assert stats(press(page, "Retract later messages…"))["Messages"] == "1"

    press(press(page, "Undo"), "Undo and send")
    assert ids(engine.run()) == [wrong.deliveries[0].id]
    assert "1 delivery was queued again." in words(admin.get(page.request.path), ".banner")
    assert "was undone" in words(press(page, "Export all as CSV", status=409))
    assert "Retraction undone" in words(admin.get("/audit"))


def test_a_freeze_proposes_a_range_that_starts_before_it(engine, admin, emit):
    emit(tags=["bad"])
    engine.clock.advance(minutes=30)
    overview = fill(admin.get("/freezes/new"), tenant="acme", tag="bad").follow()

    preview = press(overview, "Retract these…")

    form, now = preview.forms["form"], engine.clock()
    assert (form["tenant"].value, form["tag"].value, stats(preview)["Messages"]) == ("acme", "bad", "1")
    assert timedelta(hours=1) <= now - parse_instant(form["since"].value, "since", now) < timedelta(minutes=61)
    assert stats(press(preview, "10 minutes before"))["Messages"] == "0"
    assert stats(fill(preview, "selection", 200, since="5m"))["Messages"] == "0"


@pytest.mark.parametrize(
    ("query", "named"),
    [
        ("status=pending", "status"),
        ("endpoint_id=ep_" + "0" * 32, "endpoint"),
        ("error_code=timeout&status_code=5xx", "error code or status code"),
        ("idempotency_key=k", "idempotency key"),
        ("ordering_key=k", "ordering key"),
        ("tennant=acme", "tennant"),
    ],
)
def test_a_filter_that_a_retraction_cannot_express_is_refused_by_name(engine, admin, emit, query, named):
    emit(tags=["bad"])
    form = admin.get(BAD).forms["form"]
    form.action = f"{BAD}&{query}"

    for page in (admin.get(form.action, status=422), form.submit(status=422)):
        assert named in words(page).partition("cannot select by")[2].partition(", so")[0]
    assert engine.rows(Retraction) == []


def test_a_list_passes_on_the_filters_that_are_refused(admin, emit):
    emit()
    assert "cannot select by status" in words(press(admin.get("/deliveries?status=pending"), "Retract these…", 422))


@pytest.mark.parametrize(
    ("query", "field"), [("tenant=Acme", "tenant"), ("since=1h&until=2h", "until"), ("since=", "since")]
)
def test_bad_input_is_marked_and_has_no_preview(admin, emit, query, field):
    page = admin.get(f"/retractions/new?{query}", status=422)
    assert list(marked(page)) == [field]
    assert "form" not in page.forms


@pytest.mark.parametrize("query", ["", "?event_type=*", "?tenant=+"])
def test_retracting_everything_needs_a_typed_confirmation(engine, admin, emit, query):
    emit()
    page = admin.get(f"/retractions/new{query}")
    emit()
    for typed in ("", "yes"):
        page = fill(page, status=422, typed=typed)
        assert (list(marked(page)), stats(page)["Messages"]) == (["typed"], "1")
    assert engine.rows(Retraction) == []

    fill(page, typed="Retract everything")

    assert len(engine.run()) == 1


def test_a_capped_preview_says_so(admin, emit, monkeypatch):
    monkeypatch.setattr(retractions, "READ_FOR_SECONDS", 0)
    monkeypatch.setattr(retractions, "_STRETCH", 2)
    for _ in range(3):
        emit(tags=["bad"])

    page = admin.get(BAD)

    assert stats(page)["Messages"] == "2+"
    assert "there may be more messages" in words(page)
    assert words(page, "#form button") == "Retract at least 2 messages"


def test_retracting_and_undoing_twice_late_or_from_a_second_tab_act_once(engine, admin, emit):
    emit(tags=["bad"])
    until = rfc3339(engine.clock())
    first, second = (admin.get(f"{BAD}&since=2026-01-01&until={until}") for _ in range(2))
    page = fill(first).follow()
    assert fill(first).follow().request.path == page.request.path
    assert "were retracted already" in words(fill(second).follow())
    assert "already covers" in words(admin.get(first.request.path_qs), "#earlier")  # Back loads the preview again.
    assert engine.run() == []

    one, other = press(page, "Undo"), press(page, "Undo")
    fill(one)
    assert "ordinary again" in words(fill(one).follow())
    assert len(engine.run()) == 1
    assert "undone already" in words(fill(other).follow())
    assert "undone already" in words(press(page, "Undo", status=303).follow())
    engine.clock.advance(minutes=11)
    assert "nothing was done again" in words(fill(first).follow())
    assert engine.run() == []
    assert [each.status for each in engine.rows(Retraction)] == ["undone"]


def test_a_read_only_operator_sees_a_retraction_but_cannot_act(site, engine, admin, emit):
    emit(tags=["bad"])
    engine.run()
    path = fill(admin.get(BAD)).location
    engine.run()

    page = site.operator("viewer", read_only=True).get(path)

    assert words(page, ".head .actions") == ""
    assert [row["url"].rstrip("/…") for row in rows_of(press(page, "CSV"))] == ["http://127.0.0.1"]


@pytest.mark.parametrize("read_only", [False, True])
def test_a_customer_sees_that_a_message_is_retracted_and_neither_payload_nor_reply(
    site, engine, admin, emit, read_only
):
    message = emit(payload=b'{"leak": "wrong-payload"}', tags=["bad"])
    [delivery], customer = message.deliveries, site.customer(read_only=read_only)
    engine.run(replace(OK, excerpt="wrong-reply"))
    own = [f"/messages/{message.id}", f"/deliveries/{delivery.id}"]
    lists = ["/messages", "/deliveries", f"/endpoints/{delivery.endpoint_id}"]
    paths = [*own, *lists, "/attempts", "/attempts.csv", "/deliveries.csv", f"{own[0]}/payload", "/search?q=bad"]

    def seen():
        text = "".join(customer.get(f"/portal{path}", status=(200, 409)).text for path in paths)
        return {word for word in ("wrong-payload", "wrong-reply") if word in text}

    assert seen() == {"wrong-payload", "wrong-reply"}
    stale = admin.get(own[1])
    fill(admin.get(BAD))

    assert seen() == set()
    for path in own:
        assert "wrong-payload" in admin.get(path).text
        for page in (admin.get(path), customer.get(f"/portal{path}")):
            assert "This message was retracted" in words(page, ".banner")
            assert "Redeliver" not in words(page, ".actions")
    for path in lists:
        assert "retracted" in words(customer.get(f"/portal{path}"), "tbody").lower()
    assert "has been retracted" in words(press(stale, "Redeliver", status=409))
    admin.get(f"{own[0]}/redeliver", status=409)


def test_a_customer_cannot_read_a_retracted_payload_through_a_template(site, engine, admin, emit):
    message = emit(payload=b'{"leak": "wrong-payload"}', tags=["bad"])
    [delivery], customer = message.deliveries, site.customer()
    engine.do(editing.update_endpoint, delivery.endpoint_id, template="{{ payload | tojson }}")
    edit = f"/portal/endpoints/{delivery.endpoint_id}/edit"
    form = customer.get(edit).forms["form"]
    form["sample"] = message.id
    assert "wrong-payload" in form.submit("preview", index=1).text
    assert customer.get(f"/portal/deliveries/{delivery.id}").text.count("wrong-payload") == 2

    fill(admin.get(BAD))

    assert "wrong-payload" not in form.submit("preview", index=1, status="*").text
    assert "wrong-payload" not in customer.get(f"/portal/deliveries/{delivery.id}").text
    assert message.id not in customer.get(edit).text


@pytest.mark.parametrize(
    ("status", "counts", "tone", "said"),
    [
        ("running", {"ended_at": None}, "info", "are being cancelled"),
        ("finished", {}, "quiet", "There was nothing to retract"),
        ("finished", {"messages": 1, "cancelled": 2}, "good", "1 message is retracted, and nothing had gone out"),
        ("finished", {"messages": 2, "already_sent": 1}, "warn", "but 1 delivery had already gone out"),
        ("undone", {"ended_at": None}, "info", "is being undone"),
        ("undone", {"redelivered": 1200}, "quiet", "1,200 deliveries were queued again."),
        ("undone", {"skipped": 1}, "warn", "1 delivery was skipped"),
    ],
)
def test_the_words_follow_the_counts(status, counts, tone, said):
    zeros = dict.fromkeys(("messages", "cancelled", "already_sent", "redelivered", "skipped"), 0)

    found = describe(Retraction(status=status, **{"ended_at": EPOCH, **zeros, **counts}))

    assert found.tone == tone
    assert said in f"{found.title} {found.text}"
