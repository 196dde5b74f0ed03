import json
import socket

import httpx
import pytest

from tests.support.installation import CHECKOUT
from tests.support.waiting import wait_for

ECHO = """
from pyramid.response import Response
from pyramid.security import NO_PERMISSION_REQUIRED

def echo(request):
    return Response(request.application_url)

def includeme(config):
    config.add_route("echo", "/echo")
    config.add_view(echo, route_name="echo", permission=NO_PERMISSION_REQUIRED)
"""


def test_serve_runs_its_processes_believes_no_proxy_unasked_and_logs_no_query(install, tmp_path):
    (tmp_path / "echo.py").write_text(ECHO)
    installation = install(log_format="json")
    installation.cli("migrate")
    env = {"PYTHONPATH": f"{tmp_path}:{CHECKOUT}", "WEBHOOKS_INCLUDES": "echo"}
    web = installation.start_web("--workers", 3, env=env)
    wait_for(lambda: len(web.family()) == 4, "a parent and three children")

    claims = {"X-Forwarded-Proto": "https", "X-Forwarded-Ssl": "on", "SCRIPT_NAME": "/echo"}
    answer = httpx.get(f"{installation.url}/echo?token=hunter2", headers=claims, trust_env=False, timeout=60)
    assert answer.text == installation.url

    host, port = installation.listen.split(":")
    with socket.create_connection((host, int(port))) as client:
        client.sendall(b"GET /portal?token=hunter2\r\n\r\n")
        assert b" 400 " in client.recv(4096)
    web.wait_for_log("/portal")
    assert web.stop() == 0
    assert web.family() == []
    assert "hunter2" not in web.log
    assert [json.loads(line)["level"] for line in web.log.splitlines()] == ["INFO", "WARNING"]


@pytest.fixture
def development(install):
    installation = install(data_dir=None)
    ini = installation.directory / "development.ini"
    ini.write_text((CHECKOUT / "development.ini").read_text().replace("127.0.0.1:6543", installation.listen))
    installation.cli("migrate", "--config", ini)
    return installation, ini


def test_pserve_serves_the_development_file_and_a_second_one_is_refused(development):
    installation, ini = development
    web = installation.spawn("pserve", ini)
    web.wait_until(installation.web_answers, "pserve answers")
    second = installation.spawn("pserve", ini)
    assert second.wait() == 1
    assert "already in use" in second.log
    assert web.stop() == 0
    assert "Traceback" not in web.log + second.log


def test_a_web_process_that_dies_is_replaced_and_none_outlives_its_parent(install):
    installation = install()
    installation.cli("migrate")
    web = installation.start_web("--workers", 1)
    parent, first = web.family()
    first.kill()
    web.wait_for_log("is replaced")
    assert installation.api.publish()["id"]
    second = web.family()[1]
    parent.kill()
    wait_for(lambda: not second.is_running() or second.status() == "zombie", "the orphan to stop")
