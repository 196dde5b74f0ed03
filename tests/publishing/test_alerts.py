import json
from datetime import datetime

import pytest

from tests.support.engine import Engine, about, fault, reply
from webhooks_admin.endpoints import lifecycle
from webhooks_admin.publishing import alerts
from webhooks_admin.recovery import bulk_redelivery
from webhooks_admin.values.times import EPOCH


@pytest.fixture
def engine(make_store):
    engine = Engine(make_store(max_attempts=2, public_url="https://hooks.example"))
    engine.add_endpoint("_system")
    return engine


def only_acme(answer):
    return lambda claim: answer if claim.target.tenant == "acme" else reply(200)


def test_only_a_final_failure_raises_an_alert_and_it_goes_out_like_any_message(engine):
    endpoint_id = engine.add_endpoint()
    delivery_id = engine.publish()
    engine.send_test(endpoint_id)
    engine.run(reply(500))
    assert engine.alerts() == []

    _, sent = engine.run_for(only_acme(reply(503)), minutes=2)
    alert = json.loads(sent.payload)
    assert (sent.target.tenant, sent.event_type) == ("_system", "delivery.failed")
    assert about(datetime.fromisoformat(alert.pop("timestamp")), engine.attempts(delivery_id)[-1].started_at)
    assert alert == {
        "type": "delivery.failed",
        "data": {
            "tenant": "acme",
            "endpoint_id": endpoint_id,
            "message_id": engine.delivery(delivery_id).message_id,
            "delivery_id": delivery_id,
            "event_type": "invoice.paid",
            "attempt": 2,
            "status_code": 503,
            "error_code": "http_status",
            "link": f"https://hooks.example/deliveries/{delivery_id}",
        },
    }


def test_a_disabled_endpoints_alert_gives_the_reason_and_holds_no_secret(engine):
    url = "http://hunter1:hunter2@127.0.0.1/hunter3?token=hunter4"
    endpoint_id = engine.add_endpoint(url=url, headers={"X-Key": "hunter5"}, description="hunter6")
    engine.publish_many(1, payload=b'"hunter7"')
    gone = reply(410)
    gone.excerpt = gone.error_message = "hunter8"
    engine.run(only_acme(gone))

    assert {alert["type"]: alert["data"] for alert in engine.alerts()}["endpoint.disabled"] == {
        "tenant": "acme",
        "endpoint_id": endpoint_id,
        "reason": "gone",
        "consecutive_failures": 1,
        "error_code": "http_status",
        "status_code": 410,
        "link": f"https://hooks.example/endpoints/{endpoint_id}",
    }
    assert "hunter" not in json.dumps(engine.alerts())


def test_a_finished_redelivery_raises_an_alert_with_its_counts_and_a_stopped_one_none(engine):
    endpoint_id = engine.add_endpoint()
    engine.publish_many(2)
    engine.run(only_acme(fault("blocked")))
    stopped, run = (engine.do(bulk_redelivery.start, endpoint_id, bulk_redelivery.Selection(EPOCH)) for _ in range(2))
    engine.do(bulk_redelivery.stop, stopped.id)
    engine.run()
    assert [alert["data"] for alert in engine.alerts() if alert["type"] == "redelivery.finished"] == [
        {
            "tenant": "acme",
            "endpoint_id": endpoint_id,
            "redelivery_id": run.id,
            "queued": 2,
            "skipped_pruned": 0,
            "link": f"https://hooks.example/redeliveries/{run.id}",
        }
    ]


def test_an_alerts_own_failure_raises_no_alert(engine):
    engine.add_endpoint("_system")
    engine.do(lifecycle.disable, engine.add_endpoint())
    engine.run_for(reply(410), days=1)
    assert (len(engine.alerts()), engine.statuses()) == (1, {"failed": 2})


def test_a_change_that_is_rolled_back_raises_no_alert(engine):
    def disable_and_fail():
        with engine.store.write() as tx:
            lifecycle.disable(tx, None, endpoint_id)
            raise ZeroDivisionError

    endpoint_id = engine.add_endpoint()
    with pytest.raises(ZeroDivisionError):
        disable_and_fail()
    assert (engine.alerts(), engine.events, engine.queue) == ([], [], [])


def test_a_worker_that_dies_between_disabling_and_queueing_the_alert_still_yields_exactly_one(make_store):
    engine = Engine(make_store())
    engine.add_endpoint("_system", event_types=["endpoint.*"])
    engine.add_endpoint()
    engine.publish_many(2)
    recorded, _in_flight = engine.claim()
    engine.finish([recorded], reply(410))
    engine.queue.clear()
    engine.kill()
    assert [claim.event_type for claim in engine.run_for(hours=1)] == ["endpoint.disabled"]


def test_nothing_is_stored_for_an_alert_that_nobody_wants_and_links_use_the_remembered_origin(store):
    engine = Engine(store)
    engine.do(lifecycle.disable, engine.add_endpoint())
    assert engine.alerts() == []

    engine.add_endpoint("_system")
    with store.write() as tx:
        alerts.remember_console_url(tx, "http://127.0.0.1:6543")
    endpoint = engine.do(lifecycle.disable, engine.add_endpoint())
    assert [alert["data"]["link"] for alert in engine.alerts()] == [f"http://127.0.0.1:6543/endpoints/{endpoint.id}"]
