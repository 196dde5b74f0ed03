"""Which settings the installation has while web processes come and go, and what other processes take from them."""

import threading
from dataclasses import dataclass
from datetime import timedelta

import pytest
from sqlalchemy import select, update

from tests.support.engine import Engine
from tests.support.waiting import wait_for
from tests.support.web_processes import start_web_process
from webhooks_admin.db.models import Installation, WebProcess
from webhooks_admin.errors import Misconfigured
from webhooks_admin.retention import pruning
from webhooks_admin.settings.schema import Settings, declarations_of
from webhooks_admin.tasks.settings_watch import wait_until_settings_are_known

on_sqlite = pytest.mark.parametrize("backend", ["sqlite"])
PROXY = "http://squid:hunter2@127.0.0.1:3128"
PROTECTIONS = {
    "payload_retention": "400d",
    "history_retention": "400d",
    "proxy_url": PROXY,
    "blocked_networks": "192.0.2.0/24",
}


@pytest.fixture
def web(make_runtime):
    return lambda host="web.test", **settings: start_web_process(make_runtime(**settings), host)


@pytest.fixture
def in_force(make_runtime):
    """Return a function from the settings that a worker or a command is given to its effective settings."""
    return lambda **settings: make_runtime(**settings).store.settings


def protections(settings):
    days = settings.payload_retention.days, settings.history_retention.days
    return *days, settings.proxy_url, list(map(str, settings.blocked_networks))


def test_a_setting_cannot_be_defined_without_saying_how_it_is_shared():
    @dataclass(frozen=True, kw_only=True)
    class Later(Settings):
        pull_expiry: timedelta = timedelta(days=7)

    with pytest.raises(TypeError, match="Declare pull_expiry"):
        declarations_of(Later)


def test_the_longest_running_web_process_decides_and_the_last_one_is_remembered(web, in_force):
    first = web("first.test", max_attempts=3)
    web("brief.test").sign_off()
    second = web("second.test", max_attempts=5)
    assert in_force().max_attempts == 3

    first.sign_off()
    assert in_force().max_attempts == 5
    second.sign_off()
    assert in_force().max_attempts == 5


@on_sqlite
def test_a_later_web_process_follows_the_first_until_that_has_gone(web, make_runtime, tmp_path):
    first = web("first.test", max_attempts=3, queue_url=f"sqlite:///{tmp_path}/first.db")
    runtime = make_runtime()
    later = start_web_process(runtime, "later.test")
    assert (runtime.store.settings.max_attempts, runtime.queue.huey.storage.filename) == (3, f"{tmp_path}/first.db")

    first.sign_off()
    later.step()

    assert (runtime.store.settings.max_attempts, runtime.queue.huey.storage.filename) == (8, f"{tmp_path}/queue.db")


def test_a_silent_web_process_is_given_up_but_not_after_an_outage_that_silenced_all(web, in_force, clock):
    first, later = web("first.test", max_attempts=3), web("later.test")
    clock.advance(minutes=10)
    later.step()
    assert in_force().max_attempts == 3

    first.step()
    for _ in range(5):
        clock.advance(6)
        later.step()
    assert in_force().max_attempts == 8


@on_sqlite
def test_a_given_value_counts_for_that_process_only_and_blocked_networks_add_up(web, in_force):
    web(**PROTECTIONS)
    own = in_force(payload_retention="7d", proxy_url="none", blocked_networks="198.51.100.0/24")

    assert protections(own) == (7, 400, None, ["192.0.2.0/24", "198.51.100.0/24"])
    assert protections(in_force(blocked_networks="none")) == (400, 400, PROXY, ["192.0.2.0/24"])


def test_what_protects_stays_until_a_web_process_gives_another_value(web, in_force, caplog):
    web(max_attempts=3, **PROTECTIONS).sign_off()

    web().sign_off()

    assert (protections(in_force()), in_force().max_attempts) == ((400, 400, PROXY, ["192.0.2.0/24"]), 8)
    assert [name for name in PROTECTIONS if f"was given no {name}" in caplog.text] == list(PROTECTIONS)
    assert "hunter2" not in caplog.text
    web(payload_retention="7d", proxy_url="None", blocked_networks="none").sign_off()
    web()
    assert protections(in_force()) == (7, 400, None, [])


@on_sqlite
def test_a_protection_counts_that_only_a_later_web_process_has(web, in_force):
    web("first.test", payload_retention="60d")
    web("later.test", **PROTECTIONS).sign_off()
    assert protections(in_force()) == (60, 400, PROXY, ["192.0.2.0/24"])


@on_sqlite
def test_no_password_is_stored_in_the_clear(web, store):
    web(proxy_url=PROXY, queue_url="redis://:hunter2@127.0.0.1:1")
    with store.read() as tx:
        rows = [tx.execute(select(model.__table__)).one() for model in (Installation, WebProcess)]
    assert "hunter2" not in str(list(map(tuple, rows)))


@on_sqlite
def test_a_process_that_knows_only_the_database_uses_the_web_process_queue_file(web, in_force, tmp_path):
    web()
    database = f"sqlite:///{tmp_path}/webhooks.db"
    assert in_force(data_dir=None, database_url=database).queue == f"sqlite:///{tmp_path}/queue.db"
    assert in_force(data_dir=tmp_path / "own", database_url=database).queue == f"sqlite:///{tmp_path}/own/queue.db"


def upgraded_with(store, profile):
    with store.write() as tx:
        tx.execute(update(Installation).values(web_profile=profile))


@pytest.mark.parametrize(
    ("profile", "pruned_once_a_web_process_runs"),
    [({"payload_retention": "34560000s", "history_retention": "34560000s", "user_agent": "none"}, 0), ({}, 1)],
    ids=["from 0.2", "from 0.1"],
)
def test_pruning_after_an_upgrade_removes_no_more(web, store, make_store, profile, pruned_once_a_web_process_runs):
    engine = Engine(store)
    engine.add_endpoint()
    engine.publish()
    engine.run()
    engine.clock.advance(days=200)
    upgraded_with(store, profile)

    removed = pruning.prune(make_store())

    assert (removed["messages"], removed["payloads"], make_store().settings.user_agent) == (0, 0, None)
    web()
    assert pruning.prune(make_store())["messages"] == pruned_once_a_web_process_runs


def test_the_proxy_of_the_earlier_release_is_not_lost_by_being_left_out(web, store, in_force):
    upgraded_with(store, {"proxy_url": "127.0.0.1:3128", "blocked_networks": "192.0.2.0/24", "ca_bundle": "a file"})
    with pytest.raises(Misconfigured, match=r"through the proxy 127\.0\.0\.1:3128\. Set proxy_url"):
        web()
    assert store.shared_settings().awaits_web_process

    web(proxy_url=PROXY)

    assert protections(in_force()) == (30, 90, PROXY, ["192.0.2.0/24"])
    assert not store.shared_settings().awaits_web_process


@on_sqlite
def test_after_an_upgrade_a_worker_waits_for_the_web_process(web, store, make_store, caplog):
    upgraded_with(store, {})
    worker = make_store()
    waiting = threading.Thread(target=wait_until_settings_are_known, args=(worker,), daemon=True)
    waiting.start()
    wait_for(lambda: "workers wait" in caplog.text, "the worker to say why it waits")

    web(proxy_url=PROXY)

    waiting.join(60)
    assert protections(worker.settings) == (30, 90, PROXY, [])
