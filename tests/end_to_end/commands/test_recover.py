"""`recover` and `replay`, with a real `huey_consumer`."""

import contextlib
import json
import re
import signal
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.engine import Engine
from tests.support.store import Clock, settings_with
from tests.support.waiting import wait_for
from webhooks_admin.db.models import Delivery
from webhooks_admin.db.store import Store
from webhooks_admin.endpoints import lifecycle

PER_TENANT = 20  # endpoints


@pytest.fixture
def outage(install, receiver):
    """`outage(backend, tenants)`: an installation with no worker, whose disabled endpoints each missed three."""
    with contextlib.ExitStack() as cleanup:

        def make(backend, tenants):
            installation = install(backend, disable_after=2, requeue_after=1, total_timeout=5).start(workers=0)
            store = Store(settings_with(**installation.settings), Clock(datetime.now(UTC) - timedelta(minutes=10)))
            cleanup.callback(store.close)
            store.jobs, store.events = [], []
            store.enqueue = store.jobs.extend
            engine, endpoints = Engine(store), []
            for tenant in (f"tenant-{number}" for number in range(tenants)):
                endpoints += [engine.add_endpoint(tenant, receiver.url(f"/{n}")) for n in range(PER_TENANT)]
                engine.fail_many(2, tenant)
                engine.publish_many(1, tenant)
            return installation, engine, endpoints

        yield make


def switch_all(engine, switch, endpoints):
    with engine.store.write() as tx:
        for endpoint_id in endpoints:
            switch(tx, None, endpoint_id)


def started_by(command):
    command.wait_for_log("Started rcv_")
    return "/recoveries/" + re.search(r"rcv_\w+", command.log)[0]


# Attempts that die with the worker are retried only when their claims expire, so the quick version allows none.
@pytest.mark.parametrize(
    ("backend", "tenants", "paused"),
    [
        ("sqlite", 8, True),
        *(pytest.param(name, 40, False, marks=pytest.mark.chaos) for name in ("sqlite", "postgresql")),
    ],
)
def test_a_recovery_whose_worker_is_killed_midway_ends_with_exact_counts(outage, backend, receiver, tenants, paused):
    installation, engine, endpoints = outage(backend, tenants)
    api, missed = installation.api, 3 * len(endpoints)
    switch_all(engine, lifecycle.pause, endpoints if paused else [])
    command = installation.spawn("webhooks-admin", "recover", "--since", "1h", "--json")
    path = started_by(command)

    doomed = installation.start_worker(wait=False)
    wait_for(lambda: api.call("GET", path)["endpoints"] >= PER_TENANT, "some progress", every=0.01)
    doomed.kill()
    assert api.call("GET", path)["endpoints"] < len(endpoints)
    installation.start_worker()
    wait_for(lambda: installation.cli("retry") and not command.alive, "the end of the recovery", timeout=180)

    assert command.wait() == 0
    printed = json.loads(command.log.splitlines()[-1])
    counts = {"endpoints": len(endpoints), "enabled": len(endpoints), "retried": 0, "queued": missed}
    assert printed.items() > {"status": "finished", **counts}.items()
    assert printed.keys() == api.call("GET", path).keys()
    switch_all(engine, lifecycle.resume, endpoints)  # its jobs go nowhere, so the sweep has to find the deliveries
    wait_for(lambda: installation.cli("retry") and not api.call("GET", path)["waiting"], "every delivery", timeout=240)
    assert api.call("GET", path).items() > {**counts, "arrived": missed, "missed_again": 0}.items()
    assert {(delivery.status, delivery.series) for delivery in engine.rows(Delivery)} == {("succeeded", 2)}
    received = Counter((request.path, request.headers["webhook-id"]) for request in receiver.received())
    assert len(received) == missed
    assert not paused or received.total() == missed


def test_ctrl_c_cancels_a_recovery_and_a_replay_then_sends_one_endpoint_its_messages(outage, receiver):
    installation, _, [first, *_] = outage("sqlite", 1)
    command = installation.spawn("webhooks-admin", "recover", "--since", "1h")
    path = started_by(command)
    command.wait_for_log("No worker is alive")
    assert command.stop(signal.SIGINT) == 1
    assert "Stopped: 0 endpoints" in command.log
    assert installation.api.call("GET", path)["status"] == "stopped"

    installation.start_worker()
    installation.api.call("POST", f"/tenants/tenant-0/endpoints/{first}/enable")
    replay = json.loads(installation.cli("replay", "--endpoint", first, "--since", "1h", "--json").stdout)
    assert (replay["status"], replay["queued"]) == ("finished", 3)
    assert [request.path for request in receiver.wait_for(3)] == ["/0"] * 3


def test_it_says_what_has_not_arrived_when_everything_is_queued(outage):
    installation, engine, endpoints = outage("sqlite", 1)
    switch_all(engine, lifecycle.pause, endpoints)
    installation.start_worker()
    said = installation.cli("recover", "--since", "1h").stderr
    assert f"Arrived so far: 0. Missed again: 0. Still waiting: {3 * len(endpoints)};" in said
