import socket
import subprocess
import sys

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.servers import database_name
from webhooks_admin.cli import main
from webhooks_admin.cli.common import printable


def every_command(group=main, path=()):
    for name, command in group.commands.items():
        yield from every_command(command, (*path, name)) if isinstance(command, click.Group) else [(*path, name)]


def one_sentence(result):
    [line] = result.stderr.splitlines()
    assert result.stdout == ""
    return line.removeprefix("Error: ")


@pytest.fixture
def ini(tmp_path):
    file = tmp_path / "my settings" / "app.ini"
    file.parent.mkdir()
    file.write_text("[app:main]\nwebhooks.data_dir = %(here)s/data\n")
    return file


@pytest.mark.parametrize("path", list(every_command()), ids=" ".join)
def test_every_command_takes_a_config_file(command, path):
    assert "--config FILE" in command(*path, "--help").stdout


def test_the_manual_names_every_command_and_option(pytestconfig, command):
    manual = (pytestconfig.rootpath / "docs" / "commands.md").read_text()
    for path in every_command():
        assert f"`{' '.join(path)}" in manual
        for word in command(*path, "--help").stdout.partition("Options:")[2].split():
            assert not word.startswith("--") or word in manual


@pytest.mark.parametrize("position", [0, 1, 2])
def test_config_may_stand_before_between_or_after_the_names(command, ini, position):
    command("migrate", config=ini)
    arguments = ["api-key", "list"]
    arguments[position:position] = ["--config", ini]
    assert command(*arguments).stdout.startswith("ID")


def test_the_option_wins_over_the_variable(command, ini):
    command("migrate", "--config", ini, config="missing.ini")
    assert (ini.parent / "data" / "webhooks.db").exists()


def test_a_command_works_without_any_settings(command, tmp_path):
    assert command("migrate").stdout.startswith("Migrated")
    assert command("migrate").stdout.endswith("is up to date.\n")
    assert (tmp_path / "webhooks-data" / "webhooks.db").exists()


@pytest.mark.parametrize("name", ["migrate", "serve", "run", "retry", "prune"])
def test_a_wrong_setting_ends_in_one_sentence(command, name):
    assert "WEBHOOKS_MAX_ATTEMPTS" in one_sentence(command(name, status=1, max_attempts="many"))


@pytest.mark.parametrize(
    "arguments", [["migrate"], ["retry"], ["serve", "--listen", "0"], ["run", "--listen", "0"], ["api-key", "list"]]
)
def test_an_unreachable_database_ends_in_one_sentence_without_its_password(command, dead_port, arguments):
    url = f"postgresql://webhooks:hunter2@127.0.0.1:{dead_port}/webhooks"
    sentence = one_sentence(command(*arguments, status=1, database_url=url, secret_key="k" * 32))
    assert "cannot be used" in sentence
    assert "hunter2" not in sentence


@pytest.mark.parametrize("arguments", [["serve", "--listen", "0"], ["retry"], ["api-key", "create", "shop"]])
def test_a_database_that_is_not_migrated_names_the_command(command, arguments):
    assert "`webhooks-admin migrate`" in one_sentence(command(*arguments, status=1))


def test_a_role_that_may_not_create_tables_ends_in_one_sentence(command, postgres):
    url = postgres.new_database()
    postgres.query("CREATE ROLE guest LOGIN")
    postgres.query("REVOKE CREATE ON SCHEMA public FROM PUBLIC", database_name(url))
    refused = command("migrate", status=1, database_url=url.replace("postgres@", "guest@"), secret_key="k" * 32)
    assert "permission denied for schema public" in one_sentence(refused)


@pytest.mark.parametrize("name", ["migrate", "retry"])
def test_a_damaged_database_file_ends_in_one_sentence(command, tmp_path, name):
    (tmp_path / "webhooks.db").write_text("not a database " * 100)
    assert "not a database" in one_sentence(command(name, status=1, data_dir=tmp_path))


def test_a_missing_config_file_is_named(command):
    assert "nowhere.ini" in one_sentence(command("migrate", "--config", "nowhere.ini", status=1))


@pytest.mark.parametrize(
    "arguments", [["run", "--listen"], ["serve", "--listen"], ["demo", "--listen"], ["listen", "--port"]]
)
def test_a_taken_port_ends_in_one_sentence(command, arguments):
    command("migrate")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        sentence = one_sentence(command(*arguments, port, status=1))
    assert f"127.0.0.1:{port}: the port is already in use" in sentence
    assert arguments[1] in sentence


def test_the_address_to_listen_on_falls_back_on_the_ini_file(command, ini):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        ini.write_text(f"{ini.read_text()}[server:main]\nlisten = {address}\n")
        assert address in one_sentence(command("run", "--config", ini, status=1))


def test_starting_a_command_imports_no_web_framework():
    script = "import sys, webhooks_admin.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "click" in loaded
    assert not {"pyramid", "gunicorn", "rich", "alembic"} & set(loaded)


@given(st.text(st.characters()))
def test_foreign_text_becomes_printable_and_printable_text_stays(text):
    assert printable(text).isprintable()
    assert printable(text) == text or not text.isprintable()
