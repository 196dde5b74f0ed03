from dataclasses import replace

import pytest

from tests.support.engine import OK, reply
from webhooks_admin.db.models import Freeze, Retraction
from webhooks_admin.incidents import retractions

on_sqlite = pytest.mark.parametrize("backend", ["sqlite"])


def publish(api, count=1, tenant="acme", **fields):
    entry = {"tenant": tenant, "event_type": "invoice.paid", "payload": {"card": "mark5772"}, **fields}
    messages = api.post("/messages/batch", {"messages": [entry] * count}, 202)["data"]
    api.store.clock.advance(1)
    return messages


def retract(api, **fields):
    return api.post("/retractions", {"since": "1h", **fields}, 202)


def test_a_freeze_is_set_once_listed_and_lifted(api, engine):
    api.add_endpoint()
    asked = {"tenant": "acme", "event_type": "invoice.*", "reason": "Deploy 7"}
    first, again = (api.post("/freezes", asked, 201, {"Idempotency-Key": "once"}) for _ in range(2))
    assert first == again
    assert (asked | {"tag": None}).items() <= first.items()
    others = [api.post("/freezes", {"tag": tag}, 201)["id"] for tag in "ab"]
    assert sorted(api.ids("/freezes")) == sorted([first["id"], *others])

    delivery = publish(api)[0]["deliveries"][0]["id"]
    engine.run()
    assert api.get(f"deliveries/{delivery}")["attempts"] == 0
    api.call("DELETE", f"/freezes/{first['id']}", status=204)
    api.call("DELETE", f"/freezes/{first['id']}", status=404)
    engine.run()
    assert api.get(f"deliveries/{delivery}")["status"] == "succeeded"


def test_a_retraction_is_previewed_counted_listed_by_tenant_and_undone(api, engine):
    engine.add_endpoints(["acme", "globex"])
    sent = publish(api, 5, tags=["bad"])
    publish(api, 1, "globex", tags=["bad"])
    [good] = publish(api)
    engine.run()
    [waiting] = publish(api, tags=["bad"])
    counts = {"messages": 7, "cancelled": 1, "already_sent": 6}
    assert api.post("/retractions", {"since": "1h", "tag": "bad", "dry_run": True}) == counts
    assert api.ids("/retractions") == []

    asked = {"since": "1h", "tag": "bad"}
    started, again = (api.post("/retractions", asked, 202, {"Idempotency-Key": "once"}) for _ in range(2))
    assert (started, started["status"], started["ended_at"]) == (again, "running", None)
    engine.run()
    path, delivery = f"/retractions/{started['id']}", f"deliveries/{waiting['deliveries'][0]['id']}"
    assert (counts | {"status": "finished"}).items() <= api.get(path).items()
    assert api.ids("/retractions") == [started["id"]]
    assert api.get(f"{path}/already-sent")["data"] == [
        {"tenant": "acme", "already_sent": 5},
        {"tenant": "globex", "already_sent": 1},
    ]
    assert api.ids(f"{path}/already-sent/acme", "message_id") == sorted(message["id"] for message in sent)
    assert [api.get(f"messages/{each['id']}")["retracted"] for each in (waiting, good)] == [True, False]
    assert api.get(delivery)["cancel_reason"] == "retracted"
    assert api.post(f"{delivery}/redeliver", status=409)["code"] == "message_retracted"

    assert api.post(f"{path}/undo", status=202)["status"] == "undone"
    engine.run()
    assert (api.get(path)["redelivered"], api.get(delivery)["status"]) == (1, "succeeded")


@pytest.mark.parametrize("answer", [OK, reply(503)], ids=["finished", "retrying"])
def test_a_tenants_key_sees_neither_the_payload_nor_the_replies_until_the_undo(api, engine, answer):
    api.add_endpoint()
    bad, good = publish(api, tags=["bad"]) + publish(api)
    engine.finish(engine.claim(), replace(answer, excerpt="Got mark5772"))
    keys = [api, api.with_key(scope="read"), api.with_key("acme"), api.with_key("acme", scope="read")]

    def sees(key, message):
        paths = f"messages/{message['id']}/payload", f"deliveries/{message['deliveries'][0]['id']}/attempts"
        return ["mark5772" in key.send("GET", path).text for path in paths]

    retraction = retract(api, tag="bad")
    assert [sees(key, bad) for key in keys] == [[True, True]] * 2 + [[False, False]] * 2
    assert [sees(key, good) for key in keys] == [[True, True]] * 4
    assert keys[2].get(f"messages/{bad['id']}/payload", 409)["code"] == "message_retracted"
    assert keys[2].get(f"messages/{bad['id']}")["retracted"]
    api.post(f"/retractions/{retraction['id']}/undo", status=202)
    assert sees(keys[2], bad) == [True, True]


@on_sqlite
def test_bad_input_is_refused_and_never_widens_the_selection(api, engine):
    api.add_endpoint()
    selectors = [(name, blank) for name in ("tenant", "event_type", "tag") for blank in ("", " ")]
    selectors += [("tenant", "acne"), ("tenant", "_system"), ("event_type", "in*ce"), ("tag", ["a"]), ("tags", "a")]
    for name, value in selectors:
        assert api.post("/freezes", {name: value}, 422)["field"] == name
    for name, value in [*selectors, ("since", ""), ("until", ""), ("until", "2020-01-01"), ("until", "2019-01-01")]:
        for dry_run in (True, False):
            assert (
                api.post("/retractions", {"since": "2020-01-01", name: value, "dry_run": dry_run}, 422)["field"] == name
            )
    api.post("/freezes?tenant=acme", {}, 422)
    assert engine.rows(Freeze) == engine.rows(Retraction) == []


@on_sqlite
def test_a_cursor_cannot_lead_out_of_the_retractions_range(api):
    api.add_endpoint()
    path = f"/retractions/{retract(api)['id']}/already-sent/acme"
    for cursor in ("nonsense", "msg_" + "0" * 32, "msg_" + "f" * 32 + "%00"):
        assert api.get(f"{path}?cursor={cursor}", 422)["field"] == "cursor"


@on_sqlite
def test_a_dry_run_that_runs_out_of_time_says_that_it_is_capped(api, monkeypatch):
    publish(api, 3)
    monkeypatch.setattr(retractions, "READ_FOR_SECONDS", 0)
    monkeypatch.setattr(retractions, "_STRETCH", 2)
    counts = api.post("/retractions", {"since": "1h", "dry_run": True})
    assert (counts["messages"], counts["capped"]) == (2, True)
