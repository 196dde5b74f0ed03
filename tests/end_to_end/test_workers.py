"""The delivery rules that only real workers can show."""

import json
import threading
import time

import pytest

from tests.support.network.receiver import after, respond
from tests.support.waiting import wait_for

SUBSCRIBER = """
import dataclasses, json
from webhooks_admin.events import DeliveryFailed, DeliverySucceeded, EndpointDisabled

def includeme(config):
    path = config.get_settings()["journal.path"]

    def write(event):
        with open(path, "a") as journal:
            journal.write(json.dumps({"event": type(event).__name__, **dataclasses.asdict(event)}, default=str) + "\\n")

    for event in (DeliverySucceeded, DeliveryFailed, EndpointDisabled):
        config.add_subscriber(write, event)
"""


@pytest.fixture
def journal(tmp_path, monkeypatch):
    """Every process includes a user's module through an ini file. Call this for the events that it has heard."""
    path = tmp_path / "events.jsonl"
    path.touch()
    (tmp_path / "journal.py").write_text(SUBSCRIBER)
    (tmp_path / "site.ini").write_text("[app:main]\npyramid.includes = journal\njournal.path = %(here)s/events.jsonl\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    return lambda: [json.loads(line) for line in path.read_text().splitlines()]


def test_a_users_module_hears_events_with_its_own_settings_in_a_worker_the_web_process_and_a_command(
    install, receiver, journal, tmp_path
):
    installation = install(config=tmp_path / "site.ini", retry_schedule=1).start(workers=0)
    worker = installation.start_worker("-k", "process")
    api = installation.api
    first = api.create_endpoint(receiver.script("/", respond(500), respond(200)))
    second = api.create_endpoint(receiver.url("/unused"), event_types=["other"])
    api.wait_for_status(api.publish()["deliveries"][0]["id"], "succeeded")
    assert worker.stop() == 0
    api.call("POST", f"/tenants/acme/endpoints/{first['id']}/disable")
    installation.cli("disable", second["id"], "--config", installation.settings.pop("config"))

    assert [(event["event"], event["endpoint_id"]) for event in journal()] == [
        ("DeliveryFailed", first["id"]),
        ("DeliverySucceeded", first["id"]),
        ("EndpointDisabled", first["id"]),
        ("EndpointDisabled", second["id"]),
    ]


def test_two_workers_whose_failures_race_announce_the_disabling_once(install, receiver, journal, tmp_path):
    settings = {"max_attempts": 1, "disable_after": 2, "max_in_flight_per_endpoint": 2, "total_timeout": 120}
    installation = install("postgresql", config=tmp_path / "site.ini", **settings).start(workers=2)
    api, gate = installation.api, threading.Event()
    api.create_endpoint(receiver.url("/alerts"), "_system", event_types=["endpoint.disabled"])
    endpoint = api.create_endpoint(receiver.script("/down", after(gate, respond(500))))
    # Four at once are more than one worker may have.
    wait_for(lambda: api.publish() and len(receiver.received("/down")) == 4, "both workers to be full")
    gate.set()
    # A fifth may have been published meanwhile, and may fail before the endpoint is disabled.
    wait_for(lambda: len(api.deliveries(status="failed")) >= 4 and api.deliveries("_system"), "the failures")
    [alert] = api.deliveries("_system")
    api.wait_for_status(alert["id"], "succeeded", "_system")
    assert [process.stop() for process in installation.processes if process is not installation.web] == [0, 0]

    assert [event for event in journal() if event["event"] == "EndpointDisabled"] == [
        {"event": "EndpointDisabled", "tenant": "acme", "endpoint_id": endpoint["id"], "reason": "failures"}
    ]
    assert [request.json()["data"]["endpoint_id"] for request in receiver.received("/alerts")] == [endpoint["id"]]


@pytest.mark.chaos  # It has to last more than a minute.
def test_two_workers_together_put_no_more_than_the_limit_into_any_minute_at_the_receiver(install, receiver):
    limit = 120
    installation = install("postgresql").start(workers=2)
    api, workers = installation.api, installation.processes[:2]
    api.create_endpoint(receiver.url(), rate_limit_per_minute=limit)
    api.publish_many(limit)
    wait_for(lambda: api.publish_many(8) and all(" attempt " in w.log for w in workers), "both to send", every=1)
    arrivals = sorted(request.arrived_at for request in receiver.wait_for(limit + 8, timeout=240))

    assert min(last - first for first, last in zip(arrivals, arrivals[limit:], strict=False)) > 60


def test_a_worker_in_another_time_zone_sends_a_retry_after_its_wait_and_without_a_sweep(install, receiver):
    installation = install(retry_schedule=2, retry_jitter=0, requeue_after="1h").start(workers=0)
    installation.start_worker(env={"TZ": "BBB9:30"})
    installation.api.create_endpoint(receiver.script("/", respond(500), respond(200)))
    installation.api.publish()
    first, second = receiver.wait_for(2)
    assert second.arrived_at - first.arrived_at > 1.5
    assert abs(int(second.headers["webhook-timestamp"]) - time.time()) < 600
