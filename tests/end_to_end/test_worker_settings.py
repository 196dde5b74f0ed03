"""A real worker that is started without the settings of the web process."""

import re

from tests.support.waiting import wait_for

NONE = dict.fromkeys(("allow_http", "allowed_networks", "rate_limit_per_minute", "secret_key"))


def test_it_sends_nothing_and_the_line_that_doctor_gives_starts_one_that_does(install, receiver):
    installation = install(**NONE)
    ini = installation.directory / "development.ini"
    ini.write_text(
        "[app:main]\nwebhooks.allow_http = true\nwebhooks.allowed_networks = 127.0.0.0/8\nwebhooks.disable_after = 1\n"
    )
    installation.cli("migrate")
    bare = installation.start_worker()  # first, so that it has to notice the web process
    installation.start_web("--config", ini)
    bare.wait_for_log("This worker was given no settings")
    installation.api.create_endpoint(receiver.url("/"))
    message = installation.api.publish()

    doctor = installation.cli("doctor", check=False)

    assert doctor.returncode == 1
    assert f"Process {bare.pid} on " in doctor.stdout
    assert "allowed_networks is none (the web process has 127.0.0.0/8)" in doctor.stdout
    installation.spawn("/bin/sh", "-c", "exec env " + re.search("until you start one: (.*)", doctor.stdout)[1])
    wait_for(lambda: receiver.requests, "the message arrives")
    assert [request.headers["webhook-id"] for request in receiver.requests] == [message["id"]]
    assert "blocked" not in bare.log


def test_it_works_beside_a_web_process_that_has_none_either_whatever_an_earlier_one_had(install, receiver):
    installation = install(**NONE)
    installation.cli("migrate")
    web = installation.start_web(env={"WEBHOOKS_ALLOW_HTTP": "true", "WEBHOOKS_ALLOWED_NETWORKS": "127.0.0.1"})
    installation.api.create_endpoint(receiver.url("/"))
    [delivery] = installation.api.publish()["deliveries"]
    bare = installation.start_worker()
    bare.wait_for_log("This worker was given no settings")
    web.kill()

    installation.start_web()

    assert installation.api.wait_for_status(delivery["id"], "failed")["error_code"] == "blocked"
    assert receiver.requests == []
