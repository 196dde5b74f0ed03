import threading
import time
from datetime import datetime

import pytest

from tests.end_to_end.faults.tools.planting import spawn_with, web_with, worker_with
from tests.support.network.receiver import after, respond

HOUR = 3600


@pytest.mark.parametrize("skew", [HOUR, -HOUR], ids=["worker ahead", "worker behind"])
def test_hosts_whose_clocks_are_hours_apart_go_by_the_databases(install, receiver, skew):
    installation = install("postgresql", retry_schedule=1, retry_jitter=0, total_timeout=120)
    installation.cli("migrate")
    worker_with(f"clock:{skew}", installation, "--no-periodic", TZ="Asia/Kathmandu")
    web = web_with(f"clock:{-skew}", installation, TZ="America/St_Johns")
    api, gate = installation.api, threading.Event()
    web.wait_until(installation.web_answers, "the web process answers")
    api.create_endpoint(receiver.script("/hook", after(gate, respond(500)), respond(200)))

    delivery_id = api.publish()["deliveries"][0]["id"]
    receiver.wait_for(1)
    assert spawn_with(f"clock:{HOUR}", installation, "webhooks-admin", "retry").wait() == 0
    refused_at = time.time()
    gate.set()

    delivery = api.wait_for_status(delivery_id, "succeeded")
    assert [attempt["error_code"] for attempt in api.attempts(delivery_id)] == ["http_status", None]
    first, retry = receiver.requests
    assert retry.arrived_at - refused_at > 0.9
    assert abs(int(first.headers["webhook-timestamp"]) - first.arrived_at) < 300  # As receivers check it.
    assert abs(datetime.fromisoformat(delivery["created_at"]).timestamp() - first.arrived_at) < 300
