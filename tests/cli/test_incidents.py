import json
from datetime import UTC, datetime
from types import SimpleNamespace

import click
import pytest

from tests.support.engine import Engine
from webhooks_admin.cli.recovery import bulk
from webhooks_admin.db.models import Freeze, Retraction
from webhooks_admin.web.api.resources import incidents

pytestmark = pytest.mark.parametrize("backend", ["sqlite"])


@pytest.fixture
def engine(make_store, monkeypatch):
    """Return an engine with one sent and three waiting deliveries. It does a command's job while the command waits."""
    engine = Engine(make_store())
    engine.clock.advance(hours=-1)
    engine.add_endpoint()
    engine.publish()
    engine.run()
    engine.publish_many(3)

    def work(seconds):
        engine.clock.advance(hours=2)  # The command's job went to another queue, so the sweep has to find it late.
        engine.sweep()
        engine.run()

    monkeypatch.setattr(bulk, "time", SimpleNamespace(sleep=work))
    return engine


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setattr("click.testing._NamedTextIOWrapper.isatty", lambda stream: True, raising=False)


def test_a_freeze_is_shown_by_the_list_and_by_doctor_until_it_is_lifted(cli, engine):
    printed = cli("freeze", "--tenant", "acme", "--event-type", "*", "--reason", "Deploy 7").stdout
    [freeze] = engine.rows(Freeze)
    assert printed == f"{freeze.id}\n"
    assert f"{freeze.id}  tenant acme, event type *  3  " in cli("freezes").stdout
    assert f"(Deploy 7). 3 deliveries wait for `webhooks-admin unfreeze {freeze.id}`" in cli("doctor", status=1).stdout

    other = cli("freeze", "--tag", "other").stdout.strip()
    assert f"Still in force: {other}." in cli("unfreeze", freeze.id).stderr
    assert freeze.id not in cli("freezes").stdout + cli("doctor", status=1).stdout
    assert "no freeze" in cli("unfreeze", freeze.id, status=1).stderr


def test_a_retraction_is_previewed_followed_listed_and_undone(cli, engine):
    counts = {"messages": 4, "cancelled": 3, "already_sent": 1}
    assert json.loads(cli("retract", "--since", "1d", "--dry-run", "--json").stdout) == counts
    assert engine.rows(Retraction) == []

    job = json.loads(cli("retract", "--since", "1d", "--yes", "--json").stdout)
    assert (counts | {"status": "finished"}).items() <= job.items()
    assert tuple(job) == incidents.Retraction.__struct_fields__
    assert f"{job['id']}  finished  all messages" in cli("retractions").stdout

    assert "--yes" in cli("unretract", job["id"], status=2).stderr
    assert cli("unretract", job["id"], "--yes").stdout == "Undone: 3 queued again, 0 skipped.\n"
    assert engine.statuses() == {"succeeded": 4}


@pytest.mark.parametrize(
    ("selector", "no", "yes"),
    [
        (["--tenant", "acme"], "", "y"),
        ([], "y", "retract everything"),
        (["--event-type", "*"], "y", "retract everything"),
    ],
)
def test_it_asks_first_and_retracting_everything_must_be_typed(cli, engine, terminal, selector, no, yes):
    refused = cli("retract", "--since", "1d", *selector, stdin=f"{no}\n", status=1)
    assert "4 messages would be retracted; 3 deliveries would be cancelled, 1 already sent." in refused.stderr
    assert engine.rows(Retraction) == []
    result = cli("retract", "--since", "1d", *selector, stdin=f"{yes}\n")
    assert result.stdout.endswith("Finished: 4 messages retracted; 3 deliveries cancelled, 1 already sent.\n")


def test_the_range_ends_before_the_question_is_asked(cli, engine, terminal, monkeypatch):
    asked_at = []
    monkeypatch.setattr(click, "confirm", lambda *_, **__: not asked_at.append(datetime.now(UTC)))
    cli("retract", "--since", "1d", "--tenant", "acme")
    assert engine.rows(Retraction)[0].until <= asked_at[0]


def test_ctrl_c_leaves_the_retraction_in_force(cli, engine, monkeypatch):
    def interrupt(seconds):
        raise KeyboardInterrupt

    monkeypatch.setattr(bulk.time, "sleep", interrupt)
    assert "workers continue" in cli("retract", "--since", "1d", "--yes", status=1).stderr
    assert [row.status for row in engine.rows(Retraction)] == ["running"]


def test_bad_input_names_its_cause_and_changes_nothing(cli, engine):
    for command in (["freeze"], ["retract", "--since", "1d", "--yes"]):
        for option in ("--tenant", "--event-type", "--tag"):
            assert "is blank" in cli(*command, option, "", status=1).stderr
            assert "takes one value" in cli(*command, option, "acme", option, "", status=2).stderr
        assert "no tenant 'acne'" in cli(*command, "--tenant", "acne", status=1).stderr
    for since, until, cause in [
        ("", "1h", "--since"),
        ("1d", "", "--until"),
        ("1d", "2d", "before it starts"),
        ("2020-01-01", "2020-01-01", "the range is empty"),
    ]:
        assert cause in cli("retract", "--since", since, "--until", until, "--yes", status=1).stderr
    assert "--yes" in cli("retract", "--since", "1d", stdin="retract everything\n", status=2).stderr
    assert engine.rows(Freeze) == engine.rows(Retraction) == []
