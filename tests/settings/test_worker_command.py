import subprocess

import pytest

from webhooks_admin.settings import load_settings
from webhooks_admin.settings.worker_command import worker_command

SECRET = "a secret key of more than thirty-two characters"


def variables_set_by(command, environ):
    """Run the command from another directory with `env` in place of the worker, and return the variables it sets."""
    line = command.rsplit(" ", 2)[0] + " /usr/bin/env -0"
    done = subprocess.run(["/bin/sh", "-c", line], env=environ, cwd="/", capture_output=True, text=True, check=True)
    return dict(entry.split("=", 1) for entry in done.stdout.split("\0") if entry.startswith("WEBHOOKS_"))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "agent").write_text("Shop/1")
    (tmp_path / "plain.ini").write_text("[app:main]\n")
    (tmp_path / "it's mine.ini").write_text("[app:main]\nwebhooks.data_dir = %(here)s/data\nwebhooks.guard = off\n")


@pytest.mark.parametrize(
    ("config", "environ"),
    [
        (None, {}),
        ("it's mine.ini", {}),
        ("plain.ini", {}),
        (None, {"WEBHOOKS_CONFIG": "it's mine.ini", "WEBHOOKS_GUARD": "", "WEBHOOKS_USER_AGENT": "$a `b`; c"}),
        (None, {"WEBHOOKS_DATA_DIR": "data", "WEBHOOKS_ALLOWED_NETWORKS": "10.0.0.0/8 ::1"}),
        (None, {"WEBHOOKS_USER_AGENT_FILE": "agent", "WEBHOOKS_DATA_DIR": ""}),
    ],
)
def test_the_line_gives_a_worker_in_another_folder_the_same_settings(config, environ, monkeypatch):
    settings = load_settings(config, environ)
    command = worker_command(settings, config, environ)
    monkeypatch.chdir("/")

    assert command.endswith("huey_consumer webhooks_admin.worker.huey")
    assert load_settings(None, variables_set_by(command, {})) == settings


def test_a_secret_is_not_shown_and_the_line_refuses_to_run_without_it():
    environ = {"WEBHOOKS_SECRET_KEY": SECRET, "WEBHOOKS_QUEUE_URL": "redis://:hunter2@127.0.0.1"}
    command = worker_command(load_settings(None, environ), None, environ)

    assert SECRET not in command
    assert "hunter2" not in command
    assert variables_set_by(command, environ).items() >= environ.items()
    with pytest.raises(subprocess.CalledProcessError):
        variables_set_by(command, {})
