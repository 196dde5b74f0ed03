import os

import pytest
from click.testing import CliRunner

from webhooks_admin.cli import main

OLD, NEW = "o" * 32, "n" * 32


@pytest.fixture
def command(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("WEBHOOKS_")]:
        monkeypatch.delenv(name)

    def run(*arguments, stdin=None, **settings):
        env = {f"WEBHOOKS_{name.upper()}": str(value) for name, value in {"data_dir": tmp_path, **settings}.items()}
        return CliRunner().invoke(main, list(map(str, arguments)), input=stdin, env=env, catch_exceptions=False)

    return run


def test_rekey_takes_the_new_key_from_standard_input_and_shows_neither(command):
    command("migrate", secret_key=OLD)
    done = command("rekey", "--key-stdin", stdin=f"\ufeff{NEW}\r\n".encode(), secret_key=OLD)
    assert (done.exit_code, OLD in done.output, NEW in done.output) == (0, False, False)
    assert [command("prune", secret_key=key).exit_code for key in (OLD, NEW)] == [1, 0]


def test_rekey_without_a_terminal_says_how_to_give_the_key(command):
    command("migrate", secret_key=OLD)
    refused = command("rekey", stdin=NEW, secret_key=OLD)
    assert (refused.exit_code, "--key-stdin" in refused.stderr) == (2, True)


def test_rekey_replaces_a_generated_key_and_an_earlier_backup_keeps_its_own(command, tmp_path):
    command("migrate")
    assert command("backup", tmp_path / "backup").exit_code == 0
    assert command("rekey").exit_code == 0
    assert (tmp_path / "secret_key").read_text() != (tmp_path / "backup/secret_key").read_text()
    assert [command("prune", data_dir=folder).exit_code for folder in (tmp_path, tmp_path / "backup")] == [0, 0]


def test_move_says_which_settings_it_needs(command):
    refused = command("move")
    assert (refused.exit_code, "Set database_url" in refused.stderr) == (1, True)


def test_nothing_is_moved_while_the_new_queue_cannot_be_used(command, postgres, tmp_path):
    command("migrate")
    no_queue = postgres.url("no_such_database")
    refused = command("move", database_url=postgres.new_database(), queue_url=no_queue, secret_key=NEW)
    assert (refused.exit_code, "The queue cannot be used" in refused.stderr) == (1, True)
    assert command("prune").exit_code == 0
