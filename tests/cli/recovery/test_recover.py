import json

import pytest

from tests.support.engine import Engine, fault
from webhooks_admin.db.models import Recovery
from webhooks_admin.endpoints import lifecycle

pytestmark = pytest.mark.parametrize("backend", ["sqlite"])


@pytest.fixture
def engine(make_store):
    engine = Engine(make_store())
    engine.clock.advance(hours=-5)
    _, paused, off = engine.add_endpoints(["acme", "paused", "off"])
    engine.fail_many(5)
    engine.publish("paused")
    engine.run(fault("timeout"))
    engine.do(lifecycle.pause, paused)
    engine.do(lifecycle.disable, off)
    engine.publish("off")
    return engine


def test_a_range_says_which_missed_deliveries_it_leaves_out(cli, engine):
    assert "leaves out" not in cli("recover", "--since", "1d", "--dry-run").stderr
    assert "leaves out 5 missed deliveries, the oldest from" in cli("recover", "--since", "1h", "--dry-run").stderr
    ended_early = cli("recover", "--since", "2d", "--until", "1d", "--dry-run")
    assert "leaves out 5 missed deliveries, created after its end" in ended_early.stderr


def test_a_dry_run_counts_says_what_would_hold_it_up_and_changes_nothing(cli, engine):
    result = cli("recover", "--since", "1d", "--dry-run", rate_limit_per_minute=2)
    assert result.stdout == (
        "Dry run: 2 endpoints (1 would be enabled), 1 would be left alone; "
        "1 would be retried, 5 would be queued, 0 would be skipped as pruned.\n"
    )
    assert "1 endpoint is paused" in result.stderr
    assert "takes at least 2 min" in result.stderr
    assert engine.rows(Recovery) == []


@pytest.mark.parametrize(
    "narrowing",
    [["--tenant", "paused"], ["--error-code", "tls", "--error-code", "timeout"], ["--error-code", "tls, Timeout"]],
)
def test_it_is_narrowed_by_tenant_or_by_error_codes(cli, engine, narrowing):
    counts = json.loads(cli("recover", "--since", "1d", "--dry-run", "--json", *narrowing).stdout)
    assert counts == {
        "endpoints": 1,
        "enabled": 0,
        "skipped_endpoints": 0,
        "retried": 1,
        "queued": 0,
        "skipped_pruned": 0,
    }


def test_bad_input_names_its_cause_and_starts_nothing(cli, engine):
    for arguments, cause in [
        (["--since", "1d", "--until", "2d"], "before it starts"),
        (["--since", "2020-01-01", "--until", "2020-01-01"], "the range is empty"),
        (["--since", "1d", "--tenant", "acne"], "no tenant 'acne'"),
        (["--since", "1d", "--tenant", ""], "tenant: "),
        (["--since", "1d", "--error-code", "503"], "'503' is not one of http_status"),
    ]:
        assert cause in cli("recover", *arguments, status=1).stderr
    assert "--since" in cli("recover", status=2).stderr
    assert engine.rows(Recovery) == []
