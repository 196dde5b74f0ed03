import pytest

from tests.support.engine import fault, reply
from webhooks_admin.recovery import selection


def test_a_redelivery_starts_a_new_series_of_manual_attempts(api, engine):
    api.add_endpoint()
    path = f"deliveries/{engine.fail_many(1)[0]}"
    again = api.post(f"{path}/redeliver", status=202)
    assert (again["status"], again["series"], again["attempts"]) == ("pending", 2, 0)
    assert api.post(f"{path}/redeliver", status=409)["code"] == "delivery_in_progress"
    engine.run()
    assert api.ids(f"{path}/attempts", "manual") == [True, False]


def test_redelivering_a_message_says_which_deliveries_it_left_out(api, engine):
    api.add_endpoint()
    disabled = api.add_endpoint()["id"]
    message = api.publish()
    sendable, refused = (delivery["id"] for delivery in message["deliveries"])
    engine.run()
    api.post(f"endpoints/{disabled}/disable")
    answer = api.post(f"messages/{message['id']}/redeliver", status=202)
    assert [delivery["id"] for delivery in answer["queued"]] == [sendable]
    assert [(skipped["id"], skipped["code"]) for skipped in answer["skipped"]] == [(refused, "endpoint_not_accepting")]
    api.post(f"messages/{message['id']}/redeliver", status=409)


def test_a_dry_run_counts_what_the_real_run_then_sends(api, engine):
    endpoint = f"endpoints/{api.add_endpoint()['id']}"
    engine.fail_many(2)
    api.post(f"{endpoint}/disable")
    api.publish()
    path, everything = f"{endpoint}/redeliver-failed", {"since": "2026-11-07", "include_cancelled": True}
    assert api.post(path, everything, 409)["code"] == "endpoint_not_accepting"
    api.post(f"{endpoint}/enable")

    assert api.post(path, {"since": "2026-11-07", "dry_run": True}) == {"queued": 2, "skipped_pruned": 0}
    assert api.post(path, {**everything, "dry_run": True, "until": "1h"})["queued"] == 0
    assert api.post(path, {**everything, "dry_run": "true"})["queued"] == 3
    assert engine.run() == []

    run = api.post(path, everything, 202)
    engine.run()
    assert api.get(f"redeliveries/{run['id']}") == {**run, "status": "finished", "queued": 3, "arrived": 3}
    assert engine.statuses() == {"succeeded": 3}


def test_a_stopped_redelivery_queues_nothing_more(api, engine):
    endpoint_id = api.add_endpoint()["id"]
    engine.fail_many(2)
    run = api.post(f"endpoints/{endpoint_id}/redeliver-failed", {"since": "24h"}, 202)
    assert api.post(f"redeliveries/{run['id']}/stop") == {**run, "status": "stopped"}
    assert engine.run() == []


def test_a_redelivery_needs_a_start(api):
    path = f"endpoints/{api.add_endpoint()['id']}/redeliver-failed"
    for body in ({}, {"since": " "}, {"since": None}, {"since": "last week"}, {"since": 1762516800}):
        assert api.post(path, body, 422)["field"] == "since"


def test_a_run_counts_its_own_deliveries_and_a_cancel_takes_back_the_untried(api, engine):
    endpoint = f"endpoints/{api.add_endpoint()['id']}"
    engine.fail_many(3)
    run = f"redeliveries/{api.post(f'{endpoint}/redeliver-failed', {'since': '1h'}, 202)['id']}"
    claims = engine.claim() + engine.claim()
    for claim, answer in zip(claims, (reply(200), fault("blocked"), reply(503)), strict=True):
        engine.finish([claim], answer)
    counts = {"queued": 3, "arrived": 1, "waiting": 1, "missed_again": 1, "taken_back": 0}
    assert api.get(run).items() > counts.items()

    api.post(f"{endpoint}/pause")
    second = f"redeliveries/{api.post(f'{endpoint}/redeliver-failed', {'since': '1h'}, 202)['id']}"
    engine.run()
    cancelled = api.post(f"{second}/cancel")
    assert cancelled.items() > {"status": "stopped", "queued": 1, "waiting": 0, "taken_back": 1}.items()
    assert api.post(f"{second}/cancel") == cancelled
    assert api.get(run).items() > counts.items()
    assert engine.statuses() == {"succeeded": 1, "retrying": 1, "failed": 1}


def test_a_replay_gives_a_new_endpoint_the_earlier_messages_that_it_wants(api, engine):
    wanted = api.publish(event_type="order.paid")["id"]
    api.publish(event_type="user.created")
    path = f"endpoints/{api.add_endpoint(event_types=['order.*'])['id']}/replay"
    assert api.post(path, {"since": "1h", "dry_run": True}) == {"queued": 1, "skipped_pruned": 0}

    run = api.post(path, {"since": "1h"}, 202)

    assert [claim.message_id for claim in engine.run()] == [wanted]
    assert api.get(f"redeliveries/{run['id']}") == {**run, "status": "finished", "queued": 1, "arrived": 1}
    assert api.post(path, {"since": "1h", "dry_run": True})["queued"] == 0
    assert api.post(path, {"since": "1h", "dry_run": True, "include_succeeded": True})["queued"] == 1
    assert api.post(path, {"since": "1h", "until": "2h"}, 422)["field"] == "until"
    assert api.post(path, {"since": "2026-11-01", "until": "2026-11-01"}, 422)["field"] == "until"

    api.call("PATCH", path.removesuffix("/replay"), {"event_types": ["user.*"]})
    narrowed = api.post(path, {"since": "1h", "dry_run": True, "include_succeeded": True})
    assert narrowed == {"queued": 2, "skipped_pruned": 0, "unwanted": 1}


@pytest.mark.parametrize("backend", ["sqlite"])
def test_a_dry_run_says_when_it_stopped_counting(api, engine, monkeypatch):
    path = f"endpoints/{api.add_endpoint()['id']}/redeliver-failed"
    engine.fail_many(3)
    monkeypatch.setattr(selection, "MOST_COUNTED", 2)
    assert api.post(path, {"since": "1h", "dry_run": True}) == {"queued": 2, "skipped_pruned": 0, "capped": True}
    assert api.post("/recoveries", {"since": "1h", "dry_run": True})["capped"] is True
