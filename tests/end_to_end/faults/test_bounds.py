"""What one worker holds at its peak: memory, sockets and database connections."""

import contextlib
import resource
import sqlite3
import threading
from collections import Counter
from dataclasses import dataclass

import pytest

from tests.end_to_end.faults.tools.audit import is_settled
from tests.support.installation import PROGRAMS
from tests.support.network.receiver import after, hang, respond
from tests.support.processes import Process
from tests.support.servers import find_program
from tests.support.waiting import wait_for

KILOBYTE = "x" * 1000
MOST_DATABASE_CONNECTIONS = 12


@dataclass
class Peak:
    memory_mib: int = 0
    sockets_to_receivers: int = 0
    database_connections: int = 0


def peak_until(condition, what, worker: Process, receiver, installation) -> Peak:
    peak = Peak()
    database_url = installation.settings.get("database_url", "")

    def sample():
        ports = [link.raddr.port for link in worker.popen.net_connections() if link.raddr]
        database = sum(f":{port}/" in database_url for port in ports)
        database += sum(file.path.endswith("webhooks.db") for file in worker.popen.open_files())
        peak.memory_mib = max(peak.memory_mib, worker.popen.memory_info().rss >> 20)
        peak.sockets_to_receivers = max(peak.sockets_to_receivers, ports.count(receiver.port))
        peak.database_connections = max(peak.database_connections, database)
        return condition()

    wait_for(sample, what, timeout=900, every=0.5)
    print(f"\n{what}: {peak}")
    assert 0 < peak.database_connections <= MOST_DATABASE_CONNECTIONS
    return peak


@pytest.fixture
def many_open_files():
    """For the receiver's side of thousands of connections."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_a_worker_with_few_file_descriptors_keeps_within_them(install, receiver):
    installation = install(total_timeout=60).start(workers=0)
    api = installation.api
    receiver.default = after(0.05)
    for number in range(10):
        api.create_endpoint(receiver.url(f"/{number}"))
    api.publish_many(32)

    prlimit = find_program("prlimit", "util-linux")
    installation.spawn(prlimit, "--nofile=200", PROGRAMS / "huey_consumer", "webhooks_admin.worker.huey")

    receiver.wait_for(320)
    wait_for(lambda: is_settled(api), "every attempt to be recorded")
    assert Counter((row["status"], row["attempts"]) for row in api.deliveries()) == {("succeeded", 1): 320}


def test_running_out_of_sockets_is_not_held_against_the_receiver(install, receiver):
    installation = install(max_attempts=1, disable_after=1).start(workers=0)
    api, worker = installation.api, installation.start_worker()
    receiver.default = respond(keep_open=False)
    for host in ("127.0.0.1", "localhost"):
        api.create_endpoint(receiver.url(host=host))

    def errors_of_a_new_message():
        message = api.publish()
        wait_for(lambda: is_settled(api), "both attempts")
        return [row["error_code"] for row in api.deliveries(message_id=message["id"])]

    assert errors_of_a_new_message() == [None, None]
    wait_for(lambda: not worker.popen.net_connections(), "the worker to close its connections")
    limits = worker.popen.rlimit(resource.RLIMIT_NOFILE)
    worker.popen.rlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    assert errors_of_a_new_message() == ["unexpected", "unexpected"]
    endpoints = api.every("/tenants/acme/endpoints")
    assert [(row["enabled"], row["consecutive_failures"]) for row in endpoints] == [(True, 0), (True, 0)]

    worker.popen.rlimit(resource.RLIMIT_NOFILE, limits)
    assert errors_of_a_new_message() == [None, None]


@pytest.mark.chaos
@pytest.mark.usefixtures("many_open_files")
def test_one_sweep_drains_a_backlog_of_100_000_after_a_wiped_queue(install, receiver, backend, request):
    installation = install(backend, requeue_after=1, total_timeout=60).start(workers=0)
    api = installation.api
    for number in range(50):
        api.create_endpoint(receiver.url(f"/{number}"))
    for _ in range(20):
        api.publish_many(100, KILOBYTE)
    if backend == "postgresql":
        request.getfixturevalue("redis_server").wipe(installation.settings["queue_url"])
    else:
        with contextlib.closing(sqlite3.connect(installation.directory / "data" / "queue.db")) as queue, queue:
            assert queue.execute("DELETE FROM task").rowcount
    worker = installation.start_worker("--no-periodic")

    installation.cli("retry")

    peak = peak_until(lambda: len(receiver.requests) >= 100_000, "draining 100,000", worker, receiver, installation)
    print(f"It took {receiver.requests[-1].arrived_at - receiver.requests[0].arrived_at:.0f} s.")
    wait_for(lambda: is_settled(api), "every attempt to be recorded")
    assert len({(got.path, got.headers["webhook-id"]) for got in receiver.requests}) == len(receiver.requests)
    assert peak.memory_mib < 250
    assert peak.sockets_to_receivers <= 50 * 32


@pytest.mark.chaos
def test_100_000_deliveries_that_wait_on_the_throttle_are_not_held_in_memory(install, receiver, backend):
    installation = install(backend, rate_limit_per_minute=60).start(workers=0)
    api, worker = installation.api, installation.start_worker()
    for number in range(50):
        api.create_endpoint(receiver.url(f"/{number}"))
    for _ in range(20):
        api.publish_many(100, KILOBYTE)

    enough = len(receiver.requests) + 500
    peak = peak_until(lambda: len(receiver.requests) >= enough, "100,000 waiting", worker, receiver, installation)

    assert peak.memory_mib < 150
    assert peak.sockets_to_receivers <= 50 * 6


@pytest.mark.chaos
@pytest.mark.usefixtures("many_open_files")
def test_1000_hanging_endpoints_leave_room_for_a_healthy_one(install, receiver, backend):
    installation = install(backend, total_timeout=600, connect_timeout=60).start(workers=0)
    api, worker = installation.api, installation.start_worker()
    receiver.default = hang
    for number in range(1000):
        api.create_endpoint(receiver.url(f"/{number}"))
    api.create_endpoint(receiver.script("/healthy", respond()), tenant="healthy")
    api.publish_many(40, KILOBYTE)
    wait_for(lambda: len({got.path for got in receiver.received()}) == 1000, "every endpoint to hang", timeout=300)

    api.publish_many(1000, KILOBYTE, tenant="healthy")

    peak = peak_until(lambda: len(receiver.received("/healthy")) == 1000, "1,000 hang", worker, receiver, installation)
    assert peak.memory_mib < 250
    assert peak.sockets_to_receivers <= 4096


@pytest.mark.chaos
def test_a_gigabyte_of_1_mib_payloads_is_not_read_at_once(install, receiver, backend):
    installation = install(backend, total_timeout=600).start(workers=0)
    api, gate, filler = installation.api, threading.Event(), "x" * ((1 << 20) - 2)
    tenants = [f"tenant-{number}" for number in range(50)]
    for tenant in tenants:
        api.create_endpoint(receiver.script(f"/{tenant}", respond(), after(gate)), tenant=tenant)
        api.publish(tenant=tenant)
    # A first success makes the endpoints prompt. Untried ones would get only half of the worker's bytes.
    first_worker = installation.start_worker()
    receiver.wait_for(50)
    first_worker.stop()
    for tenant in tenants:
        for _ in range(20):
            api.publish(filler, tenant=tenant)
    worker, counts_while_held = installation.start_worker(), [0]

    def all_arrived():
        # The endpoints hold their answers until the worker has started nothing more for ten samples.
        arrived = len(receiver.requests) - 50
        if arrived and not gate.is_set():
            counts_while_held.append(arrived)
            if counts_while_held.count(arrived) == 10:
                gate.set()
        return arrived == 1000

    peak = peak_until(all_arrived, "1,000 payloads of 1 MiB", worker, receiver, installation)

    assert 128 < counts_while_held[-1] <= 256
    assert {len(got.body) for got in receiver.requests[50:]} == {1 << 20}
    assert peak.memory_mib < 600
