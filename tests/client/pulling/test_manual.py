"""Runs the examples of docs/pulling.md, changing only the addresses in them."""

import asyncio
import json
import os
import re
import subprocess

import pytest
from standardwebhooks import Webhook

from tests.client.test_manual import block
from tests.support.installation import CHECKOUT, PROGRAMS
from webhooks_admin_client.pulling.command import parse_options

MANUAL = (CHECKOUT / "docs" / "pulling.md").read_text(encoding="utf-8")


@pytest.fixture
def example(web_only, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("PATH", str(PROGRAMS), prepend=os.pathsep)
    return lambda language, holding: block(MANUAL, language, holding).replace("127.0.0.1:6543", web_only.listen)


@pytest.fixture
def function(example):
    def define(name):
        exec(example("python", f"def {name}("), names := {})
        return names[name]

    return define


def test_the_curl_examples_create_pull_and_report(example, web_only):
    def curl(holding, **variables):
        return json.loads(subprocess.check_output(["sh", "-ec", example("sh", holding)], env=os.environ | variables))

    token = curl('"kind"', API=f"{web_only.url}/api/v1", KEY=web_only.api_key)["pull_token"]
    message = web_only.api.publish({"id": 42})
    [delivery] = curl("/pull/messages", PULL_TOKEN=token)["data"]
    assert set(delivery) == {"receipt", "message_id", "event_type", "headers", "body"}
    assert (delivery["message_id"], json.loads(delivery["body"])) == (message["id"], {"id": 42})
    reports = [curl("/pull/results", PULL_TOKEN=token, RECEIPT=delivery["receipt"]) for _ in range(2)]
    assert reports == [{"recorded": 1, "stale": 0}, {"recorded": 0, "stale": 1}]


def test_the_forwarder_example_reaches_the_receiver(example, endpoint, receiver):
    script = example("sh", "webhooks-forward").replace("http://localhost:8000", receiver.url(""))
    endpoint.forwarders.append(
        endpoint.installation.spawn("/bin/sh", "-ec", script, env={"PULL_TOKEN": endpoint.token})
    )
    endpoint.publish()
    endpoint.wait_until("succeeded")
    [request] = receiver.received("/webhooks")
    assert Webhook(endpoint.secret).verify(request.body, request.headers) == 0


def test_the_table_of_options_has_each_option_with_its_default():
    options = vars(parse_options(["--to", "http://127.0.0.1:8000"]))
    assert dict(re.findall(r"\| `--(\w+)` \| (.+?) \|", MANUAL)) == {
        **{name: str(value) for name, value in options.items() if name != "to"},
        "lease": f"the timeout plus {options['lease'] - options['timeout']}",
    }


def test_the_example_that_listens_handles_events_until_one_raises(function, endpoint):
    endpoint.publish(2)
    with pytest.raises(ZeroDivisionError):
        function("receive")(endpoint.token, lambda event_type, number: 1 / (1 - number))
    assert endpoint.statuses() == [[200], [500]]


def test_the_examples_that_end_handle_all_that_is_due(function, endpoint):
    async def handle(event_type, number):
        rows.append(number)

    rows = []
    endpoint.publish(3)
    asyncio.run(function("catch_up")(endpoint.token, handle))
    endpoint.publish(2)
    function("load")(endpoint.token, rows.append)
    assert (rows, endpoint.statuses()) == ([0, 1, 2, [0, 1]], [[200]] * 5)


def test_the_example_of_a_test_passes(function, fake_webhooks):
    function("test_a_payment_is_accepted")(fake_webhooks)
    assert list(fake_webhooks.results.values()) == [200]
