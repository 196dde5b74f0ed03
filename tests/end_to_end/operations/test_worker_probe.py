"""`worker_listen`, on real consumers whose watchdog runs on a faster clock."""

import contextlib
import signal
import socket
import threading

import httpx
import pytest

from tests.support.fixtures import or_skip
from tests.support.network.receiver import respond
from tests.support.processes import free_port
from tests.support.servers import Postgres, Redis
from tests.support.waiting import wait_for
from webhooks_admin.errors import Misconfigured
from webhooks_admin.settings import parse_settings

# A worker includes this module. The file `skipped` holds the seconds by which the watchdog's clock is ahead, and while
# the file `stuck` exists, each kind of thread hangs in its next call.
PLUGIN = """
import time
from pathlib import Path

from webhooks_admin.engine import sender
from webhooks_admin.tasks import consumer, watchdog


def hang_in(owner, name):
    original = getattr(owner, name)

    def call(*arguments):
        while Path("stuck").exists():
            Path(f"stuck-in-{name}").touch()
            time.sleep(0.05)
        return original(*arguments)

    setattr(owner, name, call)


def includeme(config):
    watchdog.Watchdog.__init__.__defaults__ = (lambda: time.monotonic() + float(Path("skipped").read_text()),)
    hang_in(sender.Sender, "_step")
    hang_in(sender, "poll")
    hang_in(consumer.WorkerHuey, "dequeue")
    hang_in(consumer.WorkerHuey, "read_schedule")
"""
STUCK_CALLS = 4


class Probed:
    def __init__(self, installation, *flags):
        self.installation, self.folder, self.port, self.skipped = installation, installation.directory, free_port(), 0
        (self.folder / "plugin.py").write_text(PLUGIN)
        self.skip(0)
        path = ":".join(filter(None, [str(self.folder), installation.environment().get("PYTHONPATH")]))
        env = {"WEBHOOKS_WORKER_LISTEN": f"127.0.0.1:{self.port}", "WEBHOOKS_INCLUDES": "plugin", "PYTHONPATH": path}
        self.worker = installation.start_worker(*flags, env=env)
        self.wait_for_answer("ok")

    def skip(self, seconds):
        self.skipped += seconds
        (self.folder / "skipped.new").write_text(str(self.skipped))
        (self.folder / "skipped.new").replace(self.folder / "skipped")

    def ask(self, path="/healthz", method="GET"):
        return httpx.request(method, f"http://127.0.0.1:{self.port}{path}", trust_env=False, verify=False, timeout=60)

    def wait_for_answer(self, ending):
        def answered():
            with contextlib.suppress(httpx.TransportError):
                answer = self.ask()
                return answer.text.strip().endswith(ending) and answer.status_code == (200 if ending == "ok" else 503)

        self.worker.wait_until(answered, f"an answer that ends in {ending!r}")


def test_stuck_threads_are_named_in_the_answer_and_once_in_the_log(install):
    probed = Probed(install().migrate())
    with socket.create_connection(("127.0.0.1", probed.port)):  # A silent client holds up no other.
        assert (probed.ask("/").status_code, probed.ask(method="HEAD").status_code) == (404, 200)

    (probed.folder / "stuck").touch()
    wait_for(lambda: len(list(probed.folder.glob("stuck-in-*"))) == STUCK_CALLS, "the threads to hang")
    probed.skip(125)
    names = ": Scheduler, Worker-1, MainProcess sender-database, MainProcess sender-poll."
    probed.wait_for_answer(names)
    probed.wait_for_answer(names)

    (probed.folder / "stuck").unlink()
    probed.wait_for_answer("ok")
    assert probed.worker.log.count(names) == 1


def test_one_frozen_process_among_several_fails_the_probe_until_it_is_replaced(install):
    probed = Probed(install().migrate(), "-k", "process", "-w", 2, "--health-check-interval", 1)
    wait_for(lambda: len(probed.worker.popen.children()) == 3, "the scheduler and two workers")
    frozen = wait_for(lambda: [one for one in probed.worker.popen.children() if one.num_threads() >= 4])[0]
    frozen.suspend()
    probed.skip(31)

    def only_one_is_named():
        answer = probed.ask()
        return answer.status_code == 503 and answer.text.count("sender-network") == 1

    wait_for(only_one_is_named, "the other process to report")
    probed.skip(125)
    wait_for(lambda: only_one_is_named() and probed.ask().text.count("Worker-") == 4, "all its threads to be named")
    frozen.kill()
    probed.wait_for_answer("ok")

    # The children of a killed consumer do not keep its port.
    probed.worker.signal_family(signal.SIGSTOP)
    probed.worker.stop(signal.SIGKILL)
    assert probed.worker.family()
    socket.create_server(("127.0.0.1", probed.port)).close()


def test_a_worker_stays_healthy_while_the_database_and_the_queue_are_down(install):
    with or_skip(lambda: Postgres(durable=False)) as postgres, or_skip(Redis) as redis:
        probed = Probed(install(database_url=postgres.new_database(), queue_url=redis.url()).migrate())
        postgres.stop()
        redis.crash()
        probed.worker.wait_for_log("Trying again until it is back")
        probed.worker.wait_for_log("The queue cannot be used")
        probed.skip(1000)
        probed.wait_for_answer("ok")


def test_a_worker_answers_while_it_finishes_its_requests_and_again_after_it_has_restarted(install, receiver):
    installation = install(total_timeout=60).start(workers=0)
    probed, may_answer = Probed(installation), threading.Event()
    installation.api.create_endpoint(receiver.script("/", lambda one: may_answer.wait(60) and respond(200)(one)))
    installation.api.publish()
    receiver.wait_for(1)

    probed.worker.send_signal(signal.SIGHUP)
    probed.worker.wait_for_log("Shutting down gracefully")
    probed.skip(130)
    assert probed.ask().status_code == 200
    probed.skip(100)
    probed.wait_for_answer("too long to stop.")

    may_answer.set()
    probed.wait_for_answer("ok")


def test_a_port_that_is_taken_stops_the_start(install):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        installation = install(worker_listen=f"127.0.0.1:{taken.getsockname()[1]}").migrate()
        worker = installation.start_worker(wait=False)
        assert worker.wait() == 1
    assert worker.log.endswith("already in use; stop what uses it, or choose another with worker_listen.\n")


@pytest.mark.parametrize("address", ["true", "localhost", "127.0.0.1:0", "127.0.0.1:65536", "a:1, b:2"])
def test_a_wrong_address_is_refused_by_name(address):
    with pytest.raises(Misconfigured, match=r"WEBHOOKS_WORKER_LISTEN.* is not one HOST:PORT"):
        parse_settings({}, {"WEBHOOKS_WORKER_LISTEN": address})
