"""Real workers that are started without the settings of the web process."""

import re

import pytest

from tests.support.waiting import wait_for

NONE = dict.fromkeys(("allow_http", "allowed_networks", "rate_limit_per_minute"))
LOOPBACK = {"WEBHOOKS_ALLOW_HTTP": "true", "WEBHOOKS_ALLOWED_NETWORKS": "127.0.0.1"}


@pytest.mark.parametrize(("backend", "flags"), [("sqlite", []), ("postgresql", ["-k", "process", "-w", "2"])])
def test_a_worker_follows_the_web_process_from_before_its_start_through_a_kill(install, backend, flags, receiver):
    installation = install(backend, **NONE)
    installation.cli("migrate")
    # With no sweep, only jobs in the web process's queue make it send.
    worker = installation.start_worker("--no-periodic", *flags, env={"WEBHOOKS_QUEUE_URL": ""})
    web = installation.start_web(env={**LOOPBACK, "WEBHOOKS_USER_AGENT": "First/1"})
    api = installation.api
    api.create_endpoint(receiver.url("/"))
    api.wait_for_status(api.publish()["deliveries"][0]["id"], "succeeded")

    web.kill()
    installation.start_web(env={**LOOPBACK, "WEBHOOKS_APP_NAME": "Second"})
    api.wait_for_status(api.publish()["deliveries"][0]["id"], "succeeded")

    assert [request.headers["user-agent"] for request in receiver.requests] == ["First/1", "Second Webhooks"]
    wait_for(lambda: worker.log.count("Huey consumer started") == 3, "one restart for each change")
    assert worker.stop() == 0


def test_the_line_that_doctor_gives_starts_a_worker_that_sends(install, receiver):
    installation = install(**NONE, secret_key=None)
    installation.cli("migrate")
    installation.start_web(env=LOOPBACK)
    installation.api.create_endpoint(receiver.url("/"))
    [delivery] = installation.api.publish()["deliveries"]

    doctor = installation.cli("doctor", check=False)

    assert doctor.returncode == 1
    installation.spawn("/bin/sh", "-c", "exec env " + re.search("until you start one: (.*)", doctor.stdout)[1])
    installation.api.wait_for_status(delivery["id"], "succeeded")


def test_the_worker_of_run_follows_a_change_too(install):
    installation = install()
    run = installation.spawn("webhooks-admin", "run", "--listen", installation.listen)
    run.wait_for_log("Huey consumer started")

    installation.spawn("webhooks-admin", "serve", "--listen", "127.0.0.1:0", env={"WEBHOOKS_HISTORY_RETENTION": "400d"})

    wait_for(lambda: run.log.count("Huey consumer started") == 2, "the worker's restart")
    assert "the installation's applies: 400d" in run.log
    assert run.stop() == 0
