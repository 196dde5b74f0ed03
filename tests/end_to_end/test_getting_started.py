"""Runs the examples of docs/getting-started.md as printed, with free ports and this test run's Python environment."""

import json
import re
import shutil
import socket

from tests.support.installation import CHECKOUT, PROGRAMS
from tests.support.processes import free_port
from tests.support.waiting import wait_for

MANUAL = (CHECKOUT / "docs" / "getting-started.md").read_text(encoding="utf-8")
SHELL = shutil.which("sh")
VERIFIED = "Verified {'invoice': 42}"


def command_of_make_run():
    """Return the Makefile's command for `make run`. Running make itself would also install packages."""
    recipe = re.search(r"(?m)^run:.*\n\t@exec (.*)", (CHECKOUT / "Makefile").read_text())[1]
    return recipe.replace("$(BIN)", ".venv/bin")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_a_newcomer_gets_a_verified_webhook_a_failure_and_its_redelivery(install):
    # As in a fresh checkout, development.ini gives all the settings.
    installation = install(
        data_dir=None, allow_http=None, allowed_networks=None, rate_limit_per_minute=None, secret_key=None
    )
    checkout, port = installation.directory, free_port()

    def with_free_ports(text):
        return text.replace("127.0.0.1:6543", installation.listen).replace("8000", str(port))

    def blocks(language):
        return [with_free_ports(block) for block in re.findall(rf"(?s)```{language}\n(.*?)```", MANUAL)]

    def terminal(script):
        script = script.replace("curl ", "curl --silent --fail-with-body ")
        return installation.spawn(SHELL, "-ec", script, env={"no_proxy": "*", "PIP_NO_INDEX": "1"})

    (checkout / ".venv").symlink_to(PROGRAMS.parent)
    (checkout / "development.ini").write_text(with_free_ports((CHECKOUT / "development.ini").read_text()))
    (checkout / "receiver.py").write_text(*blocks("python"))
    start, register, receive, publish, list_failed, redeliver = blocks("sh")

    service = terminal(start.replace("make run", command_of_make_run()))
    service.wait_for_log("Serving on")
    installation.wait_for_worker(service)
    exports, register = register.replace("whk_…", re.search(r"API key +(\S+)", service.log)[1]).split("\n", 1)

    def call(script):
        curl = terminal(f"{exports}\n{script}")
        assert curl.wait() == 0, curl.log
        return json.loads(curl.log)

    secret = call(register)["secret"]

    def start_receiver():
        receiver = terminal(receive.replace("whsec_…", secret))
        receiver.wait_until(lambda: is_listening(port), "the receiver listens")
        return receiver

    receiver = start_receiver()
    call(publish)
    receiver.wait_for_log(VERIFIED)
    assert VERIFIED in MANUAL
    wait_for(lambda: call(list_failed.replace("=failed", "=succeeded"))["data"], "the success is recorded")

    receiver.kill()
    wait_for(lambda: not is_listening(port), "the receiver has stopped")
    [missed] = call(publish)["deliveries"]
    [failed] = wait_for(lambda: call(list_failed)["data"], "the delivery fails")
    assert failed["id"] == missed["id"]

    receiver = start_receiver()
    call(redeliver)
    receiver.wait_for_log(VERIFIED)
    assert call(list_failed)["data"] == []
