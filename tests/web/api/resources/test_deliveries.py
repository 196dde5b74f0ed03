from datetime import datetime, timedelta

from tests.support.engine import Engine, about, fault, reply


def test_a_delivery_and_its_attempts_tell_what_happened(make_api):
    api = make_api(retry_jitter=0)
    engine = Engine(api.store)
    api.add_endpoint()
    path = f"deliveries/{engine.publish()}"
    engine.run(reply(500, retry_after=7))
    waiting = api.get(path)
    assert (waiting["status"], waiting["attempts"], waiting["error_code"]) == ("retrying", 1, "http_status")
    assert about(datetime.fromisoformat(waiting["next_attempt_at"]), engine.clock.now + timedelta(minutes=1))

    engine.run_for(minutes=2)
    assert api.get(path) == {
        **waiting,
        "status": "succeeded",
        "attempts": 2,
        "error_code": None,
        "next_attempt_at": None,
    }
    facts = ("number", "series", "manual", "status_code", "response_excerpt", "retry_after", "error_message")
    assert [[attempt[fact] for fact in facts] for attempt in api.get(f"{path}/attempts")["data"]] == [
        [2, 1, False, 200, "reply 200", None, None],
        [1, 1, False, 500, "reply 500", 7, "Refused."],
    ]


def test_each_filter_narrows_the_list(api, engine, clock):
    api.add_endpoint(event_types=["invoice.paid"])
    users = api.add_endpoint(event_types=["user.created"])["id"]
    failed = engine.fail_many(3)[::-1]
    clock.advance(hours=2)
    message = api.publish(event_type="user.created")
    pending = [message["deliveries"][0]["id"]]
    for query, expected in {
        "status=&endpoint_id=": pending + failed,
        "status=%20Failed": failed,
        "error_code=blocked": failed,
        "error_code=timeout": [],
        "event_type=user.created": pending,
        f"endpoint_id={users}": pending,
        f"message_id={message['id']}": pending,
        "since=2026-11-07T14:00:00%2B01:00": pending,
        "since=2026-11-07T14:00:00+01:00": pending,
        "until=2026-11-07%2013:00": failed,
        "since=2026-11-07&until=2026-11-08&status=pending": pending,
        "since=0001-01-01&until=9999-12-31": pending + failed,
    }.items():
        assert api.ids(f"deliveries?{query}") == expected, query


def test_a_wrong_filter_is_refused_rather_than_answered_with_a_misleading_list(api):
    for query, field in {
        "status=faild": "status",
        "error_code=500": "error_code",
        "endpoint_id=ep_123": "endpoint_id",
        f"endpoint_id={api.publish()['id']}": "endpoint_id",
        "event_type=a%00b": "event_type",
        "since=07/11/2026": "since",
        "since=2026-11-08&until=2026-11-07": "until",
        "limit=251": "limit",
        "limit=0": "limit",
        "cursor=2": "cursor",
        "state=failed": "state",
        "status=failed&status=pending": "query",
        "status=%ff": "query",
    }.items():
        assert api.get(f"deliveries?{query}", 422)["field"] == field


def test_a_delivery_can_be_cancelled_unless_it_is_being_sent(api, engine):
    api.add_endpoint()
    sending = engine.publish()
    claims = engine.claim()
    assert api.post(f"deliveries/{engine.publish()}/cancel")["cancel_reason"] == "manual"
    assert api.post(f"deliveries/{sending}/cancel", status=409)["code"] == "delivery_in_progress"
    engine.finish(claims, fault("blocked"))
    assert api.post(f"deliveries/{sending}/cancel")["status"] == "failed"


def test_an_attempt_has_the_url_that_it_called(api, engine):
    endpoint_id = api.add_endpoint(url="http://me:hunter2@127.0.0.1/old")["id"]
    path = f"deliveries/{engine.publish()}/attempts"
    engine.run(reply(500))
    api.call("PATCH", f"endpoints/{endpoint_id}", {"url": "http://127.0.0.1/new"})
    engine.run_for(minutes=2)
    assert [attempt["url"] for attempt in api.get(path)["data"]] == ["http://127.0.0.1/new", "http://***@127.0.0.1/old"]
