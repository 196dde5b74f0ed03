"""Runs the examples of docs/client.md and docs/moving.md, changing only the addresses in them."""

import asyncio
import hmac
import json
import os
import re
import shlex
import subprocess
import sys
from functools import reduce

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import Session
from svix.api import Svix
from svix.webhooks import Webhook

from tests.client.service import payloads
from tests.support.installation import CHECKOUT
from tests.support.network.receiver import respond
from webhooks_admin.settings import parse_settings
from webhooks_admin_client import Client
from webhooks_admin_client.operations import Operations

CLIENT, MOVING = ((CHECKOUT / "docs" / name).read_text(encoding="utf-8") for name in ("client.md", "moving.md"))
METHODS = {name for name in vars(Operations) if not name.startswith("_")}


def block(page, language, holding=""):
    [found] = [text for text in re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL) if holding in text]
    return found


def table(page, heading):
    """The names in backticks, for each column."""
    rows = re.search(rf"# {heading}\n.*?\n(\|.*?)\n\n", page, re.DOTALL)[1].splitlines()
    columns = zip(*(row.strip("|").split("|") for row in rows), strict=True)
    return [set(re.findall(r"`([a-z_.]+)`", "".join(column))) for column in columns]


@pytest.fixture
def run(service, tenant, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")

    def run(example, **names):
        example = example.replace("http://127.0.0.1:6543", service.url).replace('"acme"', repr(tenant))
        exec(example, names := {"key": service.key, **names})
        return names

    return run


def test_the_first_examples_publish_and_find_a_message(run, capsys):
    first = run(block(CLIENT, "python", "put_endpoint"))
    first["client"].close()
    assert capsys.readouterr().out == "pending []\n"
    second = run(block(CLIENT, "python", "AsyncClient"))
    assert asyncio.run(second["invoice_was_announced"](42)) == [first["message"].id]


@pytest.mark.parametrize("backend", ["sqlite"])
def test_the_outbox_examples_publish_their_event(run, orm, shop, service, client, tenant, monkeypatch):
    run(block(CLIENT, "python", f"client.{orm}"), metadata=sa.MetaData(), engine=shop.engine, Session=Session)
    start = "webhooks-outbox" if orm == "sqlalchemy" else "python manage.py webhooks_outbox"
    exports, command = block(CLIENT, "sh", start).splitlines()
    for name in "OUTBOX_API_URL", "OUTBOX_API_KEY", "OUTBOX_DATABASE_URL":
        monkeypatch.delenv(name)
    values = {"http://127.0.0.1:6543": service.url, "$KEY": service.key, "$DATABASE_URL": shop.url}
    for name, value in (word.split("=") for word in exports.split()[1:]):
        monkeypatch.setenv(name, values[value])
    assert shop.command(*shlex.split(command.removeprefix(start)), "--once") == "Published: 1\n"
    assert payloads(client, tenant) == [{"id": 43}]


def test_the_example_of_a_test_passes(run, fake_webhooks):
    run(block(CLIENT, "python", "fake_webhooks"))["test_a_payment_is_announced"](fake_webhooks)
    assert len(fake_webhooks.published) == 1


def test_the_tables_name_every_method_of_ours_and_only_calls_that_svix_has():
    assert table(CLIENT, "Methods")[1] - {"list_"} == METHODS
    theirs, ours = table(MOVING, "Calls")
    svix = Svix("a token that is never sent")
    assert all(callable(reduce(getattr, name.split("."), svix)) for name in theirs)
    assert theirs
    assert ours < METHODS


def test_the_settings_for_svixs_defaults_give_its_schedule():
    settings = parse_settings(dict(line.split(" = ") for line in block(MOVING, "ini").splitlines()), {})
    waits = [wait.total_seconds() for wait in settings.retry_schedule]
    assert (len(waits) + 1, sum(waits) // 60) == (settings.max_attempts, 27 * 60 + 35)


def play_svix(receiver, secret, hosted=True):
    """Two applications on two pages. A self-hosted server lacks some routes, and an old one names fields otherwise."""

    def answer(path, *documents):
        replies = (respond(each) if isinstance(each, int) else respond(200, json.dumps(each)) for each in documents)
        receiver.script(f"/api/v1/app{path}", *replies)

    def page(*items, done=True):
        return {"data": items, "iterator": "next", "done": done}

    rate, event_types = ("throttleRate", "eventTypes") if hosted else ("rateLimit", "filterTypes")
    first = page({"id": "app_1", "uid": "initech", rate: 5}, done=False)
    answer("", *([429] if hosted else []), first, page({"id": "app_2"}))
    endpoint = {"url": receiver.script("/svix"), "description": ""}
    answer("/app_1/endpoint", page(endpoint | {"id": "ep_1", event_types: ["invoice.paid"]}))
    answer("/app_2/endpoint", page(endpoint | {"id": "ep_2", "uid": "eu", "channels": ["eu"]}))
    for number, is_plain in (1, True), (2, False):
        path = f"/app_{number}/endpoint/ep_{number}"
        answer(f"{path}/secret", {"key": secret if is_plain else "whpk_" + "A" * 44})
        answer(
            f"{path}/headers", {"headers": {"X-Team": "billing"}, "sensitive": [] if is_plain else ["Authorization"]}
        )
        for route in "transformation", "oauth-config", "mtls-config":
            answer(f"{path}/{route}", {"enabled": not is_plain} if hosted else 404)
        answer(f"{path}/ca", 404 if not hosted else {"cert": None} if is_plain else 403)
    fifo = {"id": "sink_1", "type": "fifoEndpoint", "config": {"url": "https://example.com/fifo"}}
    answer("/app_1/destination", page() if hosted else 404)
    answer("/app_2/destination", page(fifo, {"id": "sink_2", "type": "amazonS3"}) if hosted else 404)
    answer("/app_2/destination/sink_1/secret", {"key": secret})
    answer("/app_2/destination/sink_1/headers", {"headers": {}, "sensitive": []})


def export_from_svix(receiver, directory):
    """Returns the finished process."""
    return subprocess.run(
        [sys.executable, "-c", block(MOVING, "python")],
        cwd=directory,
        env={**os.environ, "SVIX_TOKEN": "token", "SVIX_SERVER_URL": receiver.url("/"), "no_proxy": "*"},
        capture_output=True,
        text=True,
    )


def test_an_old_self_hosted_svix_keeps_its_subscriptions_and_rates(receiver, tmp_path):
    play_svix(receiver, "A1b2" * 8, hosted=False)
    exported = export_from_svix(receiver, tmp_path)
    assert exported.stdout == "app_2 eu lacks the header Authorization, its channels, its signing key\n", exported
    first, second = map(json.loads, (tmp_path / "endpoints.jsonl").read_text().splitlines())
    assert (first["event_types"], first["rate_limit_per_minute"], first["enabled"]) == (["invoice.paid"], 300, True)
    assert (first["secret"], second["secret"], second["enabled"]) == ("whsec_" + "A1b2" * 8, None, False)


def test_an_export_that_svix_breaks_off_leaves_no_partial_file(receiver, tmp_path):
    play_svix(receiver, "A1b2" * 8, hosted=False)
    receiver.script("/api/v1/app/app_2/endpoint/ep_2/oauth-config", respond(500))
    exported = export_from_svix(receiver, tmp_path)
    assert ("500" in exported.stderr, exported.returncode, list(tmp_path.iterdir())) == (True, 1, [])


def test_receivers_verify_with_their_old_secrets_after_either_move(install, receiver):
    installation, secret = install().start(), "whsec_" + "A1b2" * 25  # 75 bytes
    play_svix(receiver, secret)
    exported = export_from_svix(receiver, installation.directory)
    assert exported.stdout.splitlines() == [
        "app_2 eu lacks its OAuth credentials, its client certificate, its CA certificate, if any (the token may not "
        "ask), its transformation, the header Authorization, its channels, its signing key",
        "app_2 svix-sink_1 lacks its batches",
        "app_2 sink_2 is left out: amazonS3",
    ], exported
    assert "iterator=next" in receiver.received("/api/v1/app")[-1].target
    own = block(MOVING, "csv").replace("https://example.com/webhooks", receiver.script("/own"))
    (installation.directory / "endpoints.csv").write_text(own)
    for name in "endpoints.jsonl", "endpoints.csv":
        installation.cli("import", name)

    with Client(installation.url, installation.api_key, verify=False, trust_env=False) as client:
        assert client.get_endpoint("initech", "svix-ep_1").rate_limit_per_minute == 300
        assert not client.get_endpoint("app_2", "eu").enabled
        fifo = client.get_endpoint("app_2", "svix-sink_1")
        assert (fifo.ordered, fifo.enabled) == (True, False)
        for tenant in "initech", "acme":
            client.publish(tenant, "invoice.paid", {"id": 42})
    [to_svix], [to_own] = receiver.wait_for(1, "/svix"), receiver.wait_for(1, "/own")
    Webhook(secret).verify(to_svix.body, {name: value for name, value in to_svix.headers.items() if "svix" in name})
    signature = hmac.new(b"the secret that acme has", b'{"id":42}', "sha256").hexdigest()
    assert to_own.headers["x-shop-signature"] == f"sha256={signature}"
    assert (to_svix.headers["x-team"], to_own.headers["x-api-key"]) == ("billing", "k-123")
