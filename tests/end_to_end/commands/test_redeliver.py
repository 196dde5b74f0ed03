import contextlib
import json
import os
import pty
import signal
import subprocess

import pytest

from tests.support.installation import PROGRAMS


@pytest.fixture
def missed(install, receiver):
    """`missed(backend, count)`: an installation with no worker, and the arguments that send what an endpoint missed."""

    def make(backend, count):
        installation = install(backend).start(workers=0)
        endpoint_id = installation.api.create_endpoint(receiver.url())["id"]
        installation.api.call("POST", f"/tenants/acme/endpoints/{endpoint_id}/disable")
        installation.api.publish_many(count)
        installation.api.call("POST", f"/tenants/acme/endpoints/{endpoint_id}/enable")
        return installation, ["redeliver", "--endpoint", endpoint_id, "--since", "1h", "--cancelled"]

    return make


def test_it_waits_for_a_worker_can_be_stopped_and_reports_in_plain_lines(missed, backend, receiver):
    installation, arguments = missed(backend, 600)
    stopped = installation.spawn("webhooks-admin", *arguments)
    stopped.wait_for_log("No worker is alive")
    assert stopped.stop(signal.SIGINT) == 1
    assert "Stopped: 0 queued" in stopped.log

    waiting = installation.spawn("webhooks-admin", *arguments, "--json")
    waiting.wait_for_log("No worker is alive")
    installation.start_worker()
    assert waiting.wait() == 0
    run = json.loads(waiting.log.splitlines()[-1])
    later = installation.api.call("GET", f"/tenants/acme/redeliveries/{run['id']}")
    assert run == {**later, "arrived": run["arrived"], "waiting": 600 - run["arrived"]}
    assert (run["status"], run["queued"]) == ("finished", 600)
    assert " of 600: " in waiting.log
    assert "\x1b" not in waiting.log
    assert len({request.headers["webhook-id"] for request in receiver.wait_for(600)}) == 600


def test_a_terminal_gets_a_bar_and_stdout_only_the_result(missed):
    installation, arguments = missed("sqlite", 3)
    installation.start_worker()
    screen, terminal = pty.openpty()
    env, shown = installation.environment({"TERM": "xterm", "COLUMNS": "100"}), b""
    with subprocess.Popen(
        [PROGRAMS / "webhooks-admin", *arguments], stdout=subprocess.PIPE, stderr=terminal, env=env
    ) as command:
        os.close(terminal)
        with open(screen, "rb", buffering=0) as output, contextlib.suppress(OSError):  # how a terminal says "closed"
            while chunk := output.read(4096):
                shown += chunk
        assert command.stdout.read() == b"Finished: 3 queued, 0 skipped as pruned.\n"
    assert b"100%" in shown
