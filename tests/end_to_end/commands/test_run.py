import re
import shlex
import signal
import socket
import threading

import httpx
import pytest

from tests.support.api import Api
from tests.support.network.receiver import after
from tests.support.processes import free_port
from tests.support.waiting import wait_for
from webhooks_admin.cli.common import RECEIVER_PORT


def start(installation, *arguments, **options):
    run = installation.spawn("webhooks-admin", "run", "--listen", installation.listen, *arguments, **options)
    run.wait_for_log("Serving on")
    installation.wait_for_worker(run)
    run.wait_until(installation.web_answers, "the web process answers")
    return run


def printed(run, label):
    return re.search(rf"^  {label} +(\S+)$", run.log, re.M)[1]


def test_the_printed_lines_deliver_a_verified_webhook_and_are_printed_only_once(install, tmp_path):
    # The settings are only in the file and PATH is empty, so the children can only do as `run` tells them.
    installation = install(data_dir=None, allow_http=None, allowed_networks=None, secret_key=None)
    ini = tmp_path / "my settings.ini"
    ini.write_text(
        "[app:main]\nwebhooks.data_dir=%(here)s/data\nwebhooks.allow_http=1\nwebhooks.allowed_networks=127.0.0.1"
    )
    run, port = start(installation, "--config", ini, env={"PATH": ""}), free_port()
    assert printed(run, "Console") == f"{installation.url}/"

    lines = run.log.replace(f":{RECEIVER_PORT}/", f":{port}/").splitlines()
    listen, *curls = (shlex.split(line) for line in lines if " listen --secret " in line or line.startswith("  curl "))
    listener = installation.spawn(*listen, "--port", port)
    listener.wait_for_log("Listening on")
    for _, url, _, authorization, _, content_type, _, body in curls:
        headers = dict(header.split(": ") for header in (authorization, content_type))
        httpx.post(url, headers=headers, content=body, trust_env=False, timeout=60).raise_for_status()
    listener.wait_for_log('invoice.paid  signature verified, answered 200\n  {"invoice": 42}')

    assert run.stop() == 0
    assert not re.search("Traceback|Warning|WARNING|ERROR|refuse", run.log)
    again = start(installation, "--config", ini)
    assert not re.search("Password|whk_", again.log)
    with Api(installation.url, printed(run, "API key")) as api:
        assert [delivery["status"] for delivery in api.deliveries()] == ["succeeded"]


def test_a_taken_port_does_not_use_up_the_credentials_and_strict_settings_are_owned_up_to(install):
    installation = install(allow_http=None, allowed_networks=None)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = installation.cli("run", "--listen", taken.getsockname()[1], check=False)
    assert (refused.returncode, refused.stdout) == (1, "")
    run = start(installation)
    assert printed(run, "API key").startswith("whk_")
    assert "The present settings refuse that receiver" in run.log


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_signal_to_the_whole_group_lets_the_attempt_in_flight_finish(install, receiver, number):
    installation, gate = install(total_timeout=120), threading.Event()
    run = start(installation)
    with Api(installation.url, printed(run, "API key")) as api:
        api.create_endpoint(receiver.script("/", after(gate)))
        api.publish()
    receiver.wait_for()
    run.signal_family(number)
    run.wait_for_log("Shutting down gracefully")
    run.signal_family(number)
    gate.set()
    assert run.wait() == 0
    assert run.family() == []
    assert "status=succeeded" in run.log
    assert not re.search("Traceback|ERROR", run.log)


@pytest.mark.parametrize(("word", "name"), [("huey.bin.huey_consumer", "worker"), ("serve", "web process")])
def test_run_does_not_go_on_half_alive(install, word, name):
    run = start(install())
    [child] = [child for child in run.popen.children() if word in child.cmdline()]
    child.kill()
    assert run.wait() == 1
    assert f"Error: The {name} ended on signal 9" in run.log
    wait_for(lambda: not run.family(), "every process to end")
