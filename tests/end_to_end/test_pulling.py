"""Pull endpoints with a real web process."""

import json
import os
import shlex
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor, as_completed

import httpx
from bs4 import BeautifulSoup

from tests.support.installation import PROGRAMS
from webhooks_admin.pulling.waiting import MAX_PER_ENDPOINT


def test_the_lines_on_a_new_endpoints_page_work_as_pasted(install, receiver):
    installation = install().start(workers=0)
    api = installation.api
    with httpx.Client(trust_env=False, verify=False, follow_redirects=True, timeout=60) as browser:
        endpoints = browser.get(api.call("POST", "/tenants/acme/portal-links", {})["url"])
        form = browser.get(f"{endpoints.url}/new?kind=pull")
        hidden = BeautifulSoup(form.text, "html.parser").select("[name=csrf_token], [name=form_id]")
        added = browser.post(form.url, data={each["name"]: each["value"] for each in hidden})
    pull, report, forward = (
        button["data-copy"] for button in BeautifulSoup(added.text, "html.parser").select(".steps button")
    )
    environment = {"PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}", "no_proxy": "*"}

    def shell(line):
        return json.loads(subprocess.check_output(["sh", "-c", line], env=environment, stderr=subprocess.DEVNULL))

    first = api.publish({"n": 1})
    [item] = shell(pull)["data"]
    assert (item["message_id"], shell(report.replace("RECEIPT", item["receipt"]))["recorded"]) == (first["id"], 1)

    forward = forward.replace("http://localhost:8000/webhooks", shlex.quote(receiver.script("/hook")))
    installation.spawn("/bin/sh", "-c", f"exec env {forward}", env=environment)
    second = api.publish({"n": 2})
    assert [request.headers["webhook-id"] for request in receiver.wait_for(1)] == [second["id"]]
    api.wait_for_status(second["deliveries"][0]["id"], "succeeded")


def test_the_pull_past_the_limit_is_refused_and_stopping_answers_those_that_wait(install):
    installation = install()
    installation.cli("migrate")
    web = installation.start_web("--workers", 1)
    token = installation.api.call("POST", "/tenants/acme/endpoints", {"kind": "pull"})["pull_token"]
    options = {"headers": {"Authorization": f"Bearer {token}"}, "timeout": 25, "trust_env": False, "verify": False}
    count = MAX_PER_ENDPOINT + 1

    with httpx.Client(base_url=installation.url, **options) as http, ThreadPoolExecutor(count) as threads:
        answers = as_completed([threads.submit(http.post, "/pull/messages", json={"wait": 30}) for _ in range(count)])
        assert next(answers).result().status_code == 429
        web.send_signal(signal.SIGTERM)
        assert [answer.result().json() for answer in answers] == [{"data": []}] * MAX_PER_ENDPOINT
    assert web.wait() == 0
