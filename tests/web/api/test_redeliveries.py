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
    assert api.get(f"redeliveries/{run['id']}") == {**run, "status": "finished", "queued": 3}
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
