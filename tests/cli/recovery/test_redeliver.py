import json

import pytest

from tests.support.engine import Engine
from webhooks_admin.db.lookup import find
from webhooks_admin.db.models import Delivery
from webhooks_admin.endpoints import editing, lifecycle
from webhooks_admin.recovery import bulk_redelivery, selection

on_sqlite = pytest.mark.parametrize("backend", ["sqlite"])


@pytest.fixture
def engine(make_store):
    engine = Engine(make_store(disable_after=0))
    engine.clock.advance(hours=-5)
    return engine


def delivery(engine, delivery_id):
    with engine.store.read() as tx:
        return find(tx, Delivery, None, delivery_id)


def runs(engine):
    with engine.store.read() as tx:
        return bulk_redelivery.list_redeliveries(tx, None).items


def test_one_delivery_starts_a_new_series_and_a_repeat_is_refused(cli, engine):
    engine.add_endpoint()
    [failed] = engine.fail_many(1)
    result = cli("redeliver", failed)
    assert "as series 2" in result.stdout
    assert "No worker is alive" in result.stderr
    assert "still pending" in cli("redeliver", failed, status=1).stderr
    assert delivery(engine, failed).series == 2


def test_a_message_goes_again_where_it_can_and_says_where_it_cannot(cli, engine):
    engine.add_endpoint(), engine.add_endpoint()
    first, second = (delivery(engine, failed) for failed in engine.fail_many(1))
    engine.do(lifecycle.disable, second.endpoint_id)
    result = cli("redeliver", first.message_id)
    assert result.stdout.startswith(f"Queued {first.id}")
    assert f"Skipped {second.id}" in result.stderr
    assert [delivery(engine, one.id).status for one in (first, second)] == ["pending", "failed"]


def test_a_dry_run_counts_changes_nothing_and_tells_what_it_leaves_out(cli, engine):
    endpoint_id = engine.add_endpoint(rate_limit_per_minute=0)
    engine.fail_many(1)
    engine.clock.advance(hours=3)
    failed = engine.fail_many(4)
    engine.do(lifecycle.disable, endpoint_id)
    engine.publish_many(3)
    engine.do(lifecycle.enable, endpoint_id)

    dry_run = ("redeliver", "--endpoint", endpoint_id, "--dry-run", "--json", "--since")
    result = cli(*dry_run, "3h", rate_limit_per_minute=0)
    assert json.loads(result.stdout) == {"queued": 4, "skipped_pruned": 0}
    assert "--cancelled would add 3" in result.stderr
    assert json.loads(cli(*dry_run, "3h", "--cancelled").stdout)["queued"] == 7
    assert json.loads(cli(*dry_run, "1d", "--until", "3h").stdout)["queued"] == 1
    assert (delivery(engine, failed[0]).status, runs(engine)) == ("failed", [])


@on_sqlite
def test_it_says_how_long_the_rate_limit_will_make_it_take(cli, engine):
    endpoint_id = engine.add_endpoint()
    engine.fail_many(7)
    result = cli("redeliver", "--endpoint", endpoint_id, "--since", "1d", "--dry-run", rate_limit_per_minute=2)
    assert "limit of 2 a minute, sending takes at least 3 min" in result.stderr


@on_sqlite
@pytest.mark.parametrize(
    ("typed", "understood"),
    [
        ("2020-11-07", "2020-11-07 00:00:00 UTC"),
        (" 2020-11-07 14:30 ", "2020-11-07 14:30:00 UTC"),
        ("2020-11-07T14:30:00+05:30", "2020-11-07 09:00:00 UTC"),
        ("2999-01-01", "That lies in the future"),
    ],
)
def test_it_says_which_instant_it_understood(cli, engine, typed, understood):
    assert understood in cli("redeliver", "--endpoint", engine.add_endpoint(), "--since", typed, "--dry-run").stderr


@on_sqlite
@pytest.mark.parametrize(
    ("times", "cause"),
    [
        (["--since", "07/11/2026"], "ambiguous"),
        (["--since", ""], "is not a time"),
        (["--since", "1d", "--until", ""], "is not a time"),
        (["--since", "1d", "--until", "3d"], "before it starts"),
    ],
)
def test_a_range_that_makes_no_sense_starts_nothing(cli, engine, times, cause):
    assert cause in cli("redeliver", "--endpoint", engine.add_endpoint(), *times, status=1).stderr
    assert runs(engine) == []


def test_a_disabled_endpoint_names_the_enable_command(cli, engine):
    endpoint_id = engine.add_endpoint()
    engine.do(lifecycle.disable, endpoint_id)
    refusal = cli("redeliver", "--endpoint", endpoint_id, "--since", "1d", status=1).stderr
    assert f"`webhooks-admin enable {endpoint_id}`" in refusal
    assert runs(engine) == []


@pytest.mark.parametrize("arguments", [[], ["--since", "1d"], ["--endpoint", "ep_1"], ["dlv_1", "--dry-run"]])
def test_half_of_either_form_is_wrong_usage(command, arguments):
    assert "--endpoint" in command("redeliver", *arguments, status=2).stderr.splitlines()[-1]


def test_an_endpoints_id_alone_points_to_the_bulk_form(command):
    assert "--endpoint ENDPOINT --since WHEN" in command("redeliver", "ep_1", status=1).stderr


@on_sqlite
def test_a_dry_run_says_when_it_stopped_counting(cli, engine, monkeypatch):
    dry_run = ("redeliver", "--endpoint", engine.add_endpoint(), "--since", "1d", "--dry-run")
    engine.fail_many(3)
    monkeypatch.setattr(selection, "MOST_COUNTED", 2)
    assert cli(*dry_run).stdout.startswith("Dry run: at least 2 would be queued")
    assert json.loads(cli(*dry_run, "--json").stdout) == {"queued": 2, "skipped_pruned": 0, "capped": True}


@on_sqlite
def test_a_replay_counts_what_the_endpoint_never_had_and_successes_only_if_asked(cli, engine):
    engine.publish_many(2)
    replay = ("replay", "--endpoint", engine.add_endpoint(), "--since")
    engine.publish()
    engine.run()
    assert json.loads(cli(*replay, "1d", "--dry-run", "--json").stdout) == {"queued": 2, "skipped_pruned": 0}
    assert "3 would be queued" in cli(*replay, "1d", "--dry-run", "--succeeded").stdout
    assert "in the future" in cli(*replay, "2999-01-01", status=1).stderr
    assert runs(engine) == []


@on_sqlite
def test_a_replay_counts_apart_what_the_endpoint_no_longer_subscribes_to(cli, engine):
    endpoint_id = engine.add_endpoint()
    engine.fail_many(2)
    engine.do(editing.update_endpoint, endpoint_id, event_types=["order.*"])
    result = cli("replay", "--endpoint", endpoint_id, "--since", "1d", "--dry-run", "--json")
    assert json.loads(result.stdout) == {"queued": 2, "skipped_pruned": 0, "unwanted": 2}
    assert "includes 2 messages that the endpoint's event types or filter no longer match" in result.stderr
