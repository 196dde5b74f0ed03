"""Leaves each shared setting out of a worker and of each command in turn.

The settings come from their declarations, and the commands from the command group, so later ones are covered too.
"""

import contextlib
import shutil
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.engine import Engine
from tests.support.fixtures import or_skip
from tests.support.network.proxies import Tinyproxy
from tests.support.store import DEFAULTS
from tests.support.waiting import wait_for
from tests.support.web_processes import start_web_process
from webhooks_admin.cli import main
from webhooks_admin.db.store import Store
from webhooks_admin.engine.sender import Sender
from webhooks_admin.errors import Invalid
from webhooks_admin.retention import pruning
from webhooks_admin.settings.profiles import profile_of
from webhooks_admin.settings.schema import DECLARATIONS
from webhooks_admin.settings.sharing import SHARED

pytestmark = pytest.mark.parametrize("backend", ["sqlite"])

# The first of these that a setting takes, and that is not its default, is the web process's value.
TRIED = ("17", "0.5", "true", "false", "17d", "192.0.2.0/24")
# These act on no shared setting, or are web processes. `move` is tested with PostgreSQL.
NOT_ON_THE_INSTALLATION = {"demo", "listen", "migrate", "backup", "move", "run", "serve"}


def unusual_value(name):
    declaration = DECLARATIONS[name]
    for text in TRIED:
        with contextlib.suppress(Invalid):
            if declaration.value_of(text, name) != declaration.value_of("", name):
                return text
    raise AssertionError(f"Give {name} a value in `given`.")


@pytest.fixture
def proxy():
    with or_skip(Tinyproxy) as running:
        yield running


@pytest.fixture
def given(proxy, ca_bundle, tmp_path, dead_port):
    """Return the web process's settings: a value other than the default for every shared setting."""
    chosen = {
        **dict.fromkeys(("payload_retention", "history_retention"), "400d"),
        "queue_url": f"sqlite:///{tmp_path}/another-queue.db",
        "proxy_url": proxy.url(),
        "ca_bundle": ca_bundle,
        "allowed_networks": "127.0.0.0/8",
        "max_payload_bytes": 2 << 20,
        "rate_limit_per_minute": 0,
        "user_agent": "Shop/1",
        "smtp_url": f"smtp://user:password@127.0.0.1:{dead_port}",
        "mail_from": "Shop <hooks@shop.example>",
        "mail_link": "https://shop.example/{tenant}",
    }
    return {name: chosen[name] if name in chosen else unusual_value(name) for name in SHARED}


@pytest.fixture
def web(make_runtime, given, store, tmp_path):
    """Set up a web process and 200 days of history. No other process can read the web process's `ca_bundle` file."""
    engine = Engine(store)
    engine.clock.advance(days=-200)
    engine.add_endpoint("old")
    engine.publish("old")
    engine.run()
    engine.clock.now = datetime.now(UTC)
    own_bundle = shutil.copy(given["ca_bundle"], tmp_path / "web.pem")
    runtime = make_runtime(**given | {"ca_bundle": own_bundle})
    start_web_process(runtime)
    own_bundle.unlink()
    return runtime.store.settings


def acted_on(settings):
    return profile_of(settings), {name: getattr(settings, name) for name in SHARED if name != "ca_bundle"}


def history_is_whole(make_store):
    """Check that nothing was pruned, by confirming that a shorter retention still finds a payload and a message."""
    payloads = pruning.prune(make_store(payload_retention="1d"))["payloads"]
    return (payloads, pruning.prune(make_store(history_retention="1d"))["messages"]) == (1, 1)


def test_a_worker_sends_and_prunes_as_the_web_process_would(web, given, make_store, proxy, tls_receiver):
    producer = Engine(make_store(clock=None, strict_event_types=False))
    producer.add_endpoint(url=tls_receiver.url("/"), template='{"text": {{ payload.text | tojson }}}')
    larger_than_the_default_limit = b'{"text": "%s"}' % (b"x" * (1 << 20))

    for tunnels, name in enumerate(SHARED, 1):
        worker = make_store(clock=None, **given | {name: None})
        [delivery_id] = producer.publish_many(1, payload=larger_than_the_default_limit)
        sender = Sender(worker, on_death=lambda: None)
        sender.start()
        wait_for(lambda id=delivery_id: producer.attempts(id), f"an attempt without {name}")
        sender.stop()
        pruning.prune(worker)

        assert producer.state(delivery_id) == ("succeeded", 1), name
        assert tls_receiver.requests[-1].headers["user-agent"] == "Shop/1", name
        assert proxy.process.log.count("Established connection") == tunnels, name
        assert acted_on(worker.settings) == acted_on(web), name
    assert history_is_whole(make_store)


def test_every_command_acts_on_the_values_of_the_web_process(web, given, store, cli, make_store, tmp_path, monkeypatch):
    endpoint_id = Engine(store).add_endpoint()
    (rows := tmp_path / "rows.csv").write_text("tenant,url\nacme,http://127.0.0.1/imported\n")
    since = ("--since", (datetime.now(UTC) - timedelta(days=300)).date(), "--dry-run")
    arguments = {
        **dict.fromkeys(("enable", "disable", "pause", "resume", "retry-now"), (endpoint_id,)),
        **dict.fromkeys(("redeliver", "replay"), ("--endpoint", endpoint_id, *since)),
        **dict.fromkeys(("api-key", "operator"), ("list",)),
        "recover": since,
        "import": (rows,),
        "freeze": ("--tag", "unused"),
        "retract": since,
        "unfreeze": ("frz_unknown",),
        "unretract": ("rtr_unknown",),
        "erase": ("nobody",),
        "rekey": ("--key-stdin",),
    }
    # No worker runs, the key is the same, and the tenant and the ids are unknown.
    refused = {"doctor", "rekey", "erase", "unfreeze", "unretract"}
    opened, open_store = [], Store.__init__
    monkeypatch.setattr(Store, "__init__", lambda store, *rest: opened.append(store) or open_store(store, *rest))

    for command in sorted(main.commands.keys() - NOT_ON_THE_INSTALLATION):
        for name in SHARED:
            options = {"status": int(command in refused), "stdin": DEFAULTS["secret_key"], **given, name: None}
            cli(command, *arguments.get(command, ()), **options)
            assert acted_on(opened.pop().settings) == acted_on(web), (command, name)
            opened.clear()
    assert history_is_whole(make_store)


def test_a_command_says_that_a_retention_is_kept_for_it(web, cli, caplog):
    assert "Removed 0 payloads, 0 whole messages" in cli("prune").stdout
    assert "given no payload_retention, so the installation's applies: 400d" in caplog.text
