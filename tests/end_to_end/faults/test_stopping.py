import signal
import threading
from collections import Counter

import pytest

from tests.end_to_end.faults.tools.planting import wait_until_struck, worker_with
from tests.support.network.receiver import after
from tests.support.waiting import wait_for

THREADS = ("--workers=2",)
PROCESSES = ("--workers=2", "--worker-type=process")


@pytest.mark.parametrize(
    ("backend", "flags", "number", "to_children_too"),
    [
        pytest.param("sqlite", (), signal.SIGTERM, False, id="one thread, SIGTERM"),
        pytest.param("postgresql", THREADS, signal.SIGINT, False, id="threads, SIGINT"),
        pytest.param("postgresql", PROCESSES, signal.SIGTERM, True, id="processes, SIGTERM to all"),
        pytest.param("sqlite", PROCESSES, signal.SIGINT, True, id="processes, SIGINT to all"),
        pytest.param("sqlite", PROCESSES, signal.SIGTERM, False, id="processes, SIGTERM to the parent"),
    ],
)
def test_a_signalled_worker_records_what_is_in_flight_and_leaves_the_rest_to_the_next(
    install, receiver, backend, flags, number, to_children_too
):
    installation = install(backend, max_in_flight_per_endpoint=3, total_timeout=120).start(workers=0)
    api, gate = installation.api, threading.Event()
    api.create_endpoint(receiver.script("/held", after(gate)))
    api.publish_many(10)
    worker = installation.start_worker(*flags)
    in_flight = 6 if flags == PROCESSES else 3  # each process has a sender
    receiver.wait_for(in_flight)

    (worker.signal_family if to_children_too else worker.send_signal)(number)
    worker.wait_for_log("Shutting down gracefully")
    gate.set()

    assert worker.wait() == 0
    assert worker.family() == []
    assert Counter((row["status"], row["attempts"]) for row in api.deliveries()) == {
        ("succeeded", 1): in_flight,
        ("pending", 0): 10 - in_flight,
    }
    installation.start_worker("--no-periodic")  # So with no sweep.
    wait_for(lambda: len(api.deliveries(status="succeeded")) == 10, "the next worker to send the rest")
    assert len(receiver.requests) == 10


@pytest.mark.parametrize("fault", ["fail:job_taken:0", "stop_loop:attempt_started:0"])
def test_a_sender_that_dies_takes_its_worker_down(install, receiver, fault):
    installation = install().start(workers=0)
    worker = worker_with(fault, installation)
    installation.api.create_endpoint(receiver.url())
    installation.api.publish()

    wait_until_struck(installation, worker)

    assert worker.wait() == 1
    assert "The sender failed" in worker.log


def test_a_process_worker_whose_sender_dies_is_replaced_and_can_still_be_stopped(install, receiver):
    installation = install().start(workers=0)
    worker = worker_with("fail:job_taken:0", installation, "--worker-type=process", "--health-check-interval=1")
    installation.api.create_endpoint(receiver.url())
    installation.api.publish()
    worker.wait_for_log("died, restarting")

    installation.api.publish()

    receiver.wait_for(2)
    assert worker.stop() == 0


def test_process_workers_do_not_outlive_a_killed_parent(install, receiver):
    installation = install().start(workers=0)
    worker = installation.start_worker(*PROCESSES)
    installation.api.create_endpoint(receiver.url())
    installation.api.publish()
    receiver.wait_for(1)

    worker.send_signal(signal.SIGKILL)

    wait_for(lambda: not worker.family(), "the orphans to stop", timeout=30)
