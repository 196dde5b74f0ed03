import os
import socket
from types import SimpleNamespace

import pytest

from tests.support.engine import Engine
from tests.support.fixtures import or_skip
from tests.support.network.pgbouncer import PgBouncer
from tests.support.network.proxies import Microsocks, Squid, Tinyproxy
from tests.support.network.receiver import Receiver, respond
from tests.support.releases.next_release import migrate_further
from tests.support.servers import Redis, database_name
from tests.support.web_processes import start_web_process
from webhooks_admin.access import api_keys
from webhooks_admin.endpoints import lifecycle
from webhooks_admin.installation import workers

on_sqlite = pytest.mark.parametrize("backend", ["sqlite"])


def findings(result, level):
    lines = [line.split(maxsplit=2) for line in result.stdout.splitlines()]
    return {subject: text for found, subject, text in lines if found == level}


@pytest.fixture
def live_worker(store):
    store.clock.advance(hours=1)  # however slow this machine is, the heartbeat stays fresh
    with store.write() as tx:
        workers.beat(tx, "worker", in_flight=3)
    store.clock.advance(hours=-1)


def test_a_sound_installation_passes(cli, live_worker):
    found = findings(cli("doctor"), "ok")
    assert list(found) == ["settings", "database", "queue", "workers", "backlog"]
    assert found["workers"] == "1 alive, with 3 requests in flight."


@on_sqlite
def test_tracing_that_cannot_start_is_a_warning(cli, live_worker, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "zipkin")
    assert "No traces are exported" in findings(cli("doctor"), "warning")["traces"]


@pytest.mark.parametrize("backend", ["postgresql"])
def test_a_queue_that_other_machines_cannot_see_is_a_warning(cli, live_worker):
    assert "Set queue_url" in findings(cli("doctor"), "warning")["settings"]


@on_sqlite
def test_processes_that_differ_from_the_longest_running_web_process_are_named(cli, live_worker, make_runtime, clock):
    clock.advance(hours=1)
    start_web_process(make_runtime(max_attempts=3, proxy_resolves=True), "first.test")
    start_web_process(make_runtime(max_attempts=5), "later.test")

    printed = cli("doctor", proxy_resolves=False).stdout

    assert f"The worker {os.getpid()} on {socket.gethostname()} differs" in printed
    assert "max_attempts is 8 (the installation has 3)" in printed
    assert "on later.test differs from the longest-running web process: max_attempts is 5 (the inst" in printed
    assert "first.test" not in printed
    assert "For this command only, proxy_resolves is false (the installation has true)." in printed
    assert "max_attempts is 3" in findings(cli("doctor"), "ok")["settings"]


def test_a_dead_queue_and_a_silent_worker_are_both_reported(cli, store, dead_port):
    store.clock.advance(minutes=-5)
    with store.write() as tx:
        workers.beat(tx, "worker", in_flight=0)
    result = cli("doctor", status=1, queue_url=f"redis://:hunter2@127.0.0.1:{dead_port}")
    assert "queue_url" in findings(result, "problem")["queue"]
    assert "huey_consumer webhooks_admin.worker.huey" in findings(result, "problem")["workers"]
    assert result.stderr == "Error: Something is wrong with the queue and the workers.\n"
    assert "hunter2" not in result.output


@on_sqlite
@pytest.mark.parametrize(
    ("settings", "subject", "advice"),
    [
        ({"total_timeout": "soon"}, "settings", "WEBHOOKS_TOTAL_TIMEOUT"),
        ({"includes": "no_such_module"}, "settings", "Cannot include no_such_module"),
        ({"secret_key": "another key of more than 32 characters"}, "database", "put the right one back"),
        ({"data_dir": "elsewhere"}, "database", "`webhooks-admin migrate`"),
    ],
)
def test_a_problem_says_what_to_fix(cli, settings, subject, advice):
    assert advice in findings(cli("doctor", status=1, **settings), "problem")[subject]


@pytest.mark.parametrize("backend", ["postgresql"])
def test_a_read_only_database_is_a_problem(cli, store, postgres):
    postgres.query(f"ALTER DATABASE {database_name(store.settings.database)} SET default_transaction_read_only = on")
    assert "read-only" in findings(cli("doctor", status=1), "problem")["database"]


@on_sqlite
def test_a_redis_replica_is_a_problem(cli, live_worker, dead_port):
    with or_skip(Redis) as redis:
        redis.command("REPLICAOF", "127.0.0.1", dead_port)
        assert "read only replica" in findings(cli("doctor", status=1, queue_url=redis.url()), "problem")["queue"]


def test_a_database_that_never_answers_is_a_problem(command):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgresql://127.0.0.1:{silent.getsockname()[1]}/x?connect_timeout=2"
        result = command("doctor", status=1, database_url=url, secret_key="k" * 32)
    assert "timeout" in findings(result, "problem")["database"]


def test_an_unreachable_database_is_a_problem(command, dead_port):
    result = command("doctor", status=1, database_url=f"postgresql://127.0.0.1:{dead_port}/x", secret_key="k" * 32)
    assert "database_url" in findings(result, "problem")["database"]


@on_sqlite
@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"colour": "red"}, "WEBHOOKS_COLOUR is not a setting"),
        ({"breaker_after": "5"}, "is read as 5 seconds"),
        ({"proxy_resolves": "true"}, "no effect without proxy_url"),
        ({"guard": "false"}, "guard is off"),
        ({"trusted_proxies": "0.0.0.0/0"}, "List only the proxies"),
    ],
)
def test_a_risky_or_unknown_setting_is_only_a_warning(cli, live_worker, settings, advice):
    assert advice in findings(cli("doctor", **settings), "warning")["settings"]


def test_a_late_backlog_a_disabled_endpoint_and_missing_keys_are_warnings(cli, store, live_worker):
    engine = Engine(store)
    engine.clock.advance(hours=-1)
    engine.add_endpoint()
    engine.publish_many(2)
    engine.do(lifecycle.disable, engine.add_endpoint("other"))
    found = findings(cli("doctor"), "warning")
    assert found["backlog"].startswith("2 deliveries waiting. The oldest has been due for")
    assert found["endpoints"].startswith("1 disabled")
    assert "api-key create" in found["access"]


def test_a_fresh_backlog_that_takes_hours_at_its_rate_limit_is_a_warning(cli, store, live_worker):
    engine = Engine(store)
    endpoint_id = engine.add_endpoint(rate_limit_per_minute=1)
    engine.publish_many(5)
    assert findings(cli("doctor"), "ok")["backlog"] == "5 deliveries waiting."
    engine.publish_many(750)
    assert findings(cli("doctor"), "warning")["backlog"] == (
        f"755 deliveries waiting. The endpoint {endpoint_id} of acme has 755, "
        "which take 12 h 59 min at its rate limit of 1 a minute."
    )


def test_old_work_is_a_warning_even_if_it_is_not_late(cli, store, live_worker):
    engine = Engine(store)
    engine.clock.advance(hours=-13)
    for endpoint_id in engine.add_endpoints(["acme"] * 5):
        engine.do(lifecycle.pause, endpoint_id)
    engine.publish_many(2)
    found = findings(cli("doctor"), "warning")["backlog"]
    assert found.count("of acme has 2, and the first has waited for 13 h") == 3
    assert found.endswith("2 more endpoints have a long wait.")


@on_sqlite
@pytest.mark.parametrize("kind", [Squid, Tinyproxy, Microsocks])
def test_the_proxy_is_tried(cli, live_worker, kind):
    with or_skip(kind) as proxy:
        assert "lets us in" in findings(cli("doctor", proxy_url=proxy.url()), "ok")["proxy"]
        refused = cli("doctor", status=1, proxy_url=proxy.url("wrong-password"))
        proxy.crash()
        down = cli("doctor", status=1, proxy_url=proxy.url())
    assert "credentials" in findings(refused, "problem")["proxy"]
    assert "wrong-password" not in refused.output
    assert "cannot be reached" in findings(down, "problem")["proxy"]


@on_sqlite
@pytest.mark.parametrize(("kind", "rule"), [(Tinyproxy, "ConnectPort 443"), (Squid, "http_access deny all")])
def test_a_proxy_whose_rules_forbid_the_trial_is_only_a_warning(cli, live_worker, kind, rule):
    with or_skip(lambda: kind(rule)) as proxy:
        assert "its rules forbid" in findings(cli("doctor", proxy_url=proxy.url()), "warning")["proxy"]


@on_sqlite
def test_smokescreen_which_forbids_the_trial_with_407_is_only_a_warning(cli, live_worker):
    with Receiver() as proxy:
        proxy.default = respond(407, headers={"X-Smokescreen-Error": "Egress proxying is denied"})
        assert "its rules forbid" in findings(cli("doctor", proxy_url=proxy.url("")), "warning")["proxy"]


@on_sqlite
@pytest.mark.parametrize(
    ("free", "level", "advice"), [(500 << 20, "warning", "500 MiB"), (0, "problem", "A full disk")]
)
def test_a_disk_that_fills_is_a_warning_before_it_is_a_problem(cli, live_worker, monkeypatch, free, level, advice):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=free))
    assert advice in findings(cli("doctor", status=level == "problem"), level)["database"]


@pytest.mark.parametrize("backend", ["postgresql"])
def test_a_pooler_is_named(cli, store, live_worker, postgres):
    with or_skip(lambda: PgBouncer(postgres)) as pooler:
        result = cli("doctor", database_url=pooler.in_front_of(store.settings.database))
    assert "PgBouncer" in findings(result, "ok")["pooler"]


@on_sqlite
def test_a_machine_that_a_rolling_upgrade_has_not_reached_is_told_so_and_moves_nothing(
    cli, store, live_worker, postgres
):
    migrate_further(store.settings, "0001")
    assert "Upgrade this machine too" in findings(cli("doctor"), "warning")["database"]
    assert "newer release, which this one can run on" in cli("migrate").stdout
    assert "move it with that release" in cli("move", status=1, database_url=postgres.new_database()).stderr


@on_sqlite
@pytest.mark.parametrize("status", [500, 502, 503])
def test_a_proxy_that_answers_the_trial_with_a_5xx_is_a_warning(cli, live_worker, status):
    with Receiver() as proxy:
        proxy.default = respond(status)
        assert "trial tunnel" in findings(cli("doctor", proxy_url=proxy.url("")), "warning")["proxy"]


@on_sqlite
def test_a_restricted_key_is_a_warning(cli, live_worker, store):
    with store.write() as tx:
        key = api_keys.create_key(tx, "shop")[0]
        key.restricted = True
    assert f"api-key keep {key.id}" in findings(cli("doctor"), "warning")["access"]


def test_a_key_that_expires_soon_is_a_warning(cli, live_worker, store):
    with store.write() as tx:
        api_keys.create_key(tx, "shop", lifetime=api_keys.EXPIRY_WARNING / 2)
    assert "expires at" in findings(cli("doctor"), "warning")["access"]
