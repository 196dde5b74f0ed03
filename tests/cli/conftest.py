"""Commands run in this process, against the database of the `store` fixture."""

import os
import socket
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

from tests.support.store import DEFAULTS, Clock
from webhooks_admin.cli import main


@pytest.fixture
def clock():
    """Return a clock that starts at the current time, because commands read the real clock."""
    return Clock(datetime.now(UTC))


@pytest.fixture
def command(monkeypatch, tmp_path):
    """`command(*arguments, status=0, stdin=None, **settings)`, in an empty folder and with no other settings."""
    for name in [name for name in os.environ if name.startswith("WEBHOOKS_")]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0, stdin=None, **settings):
        env = {f"WEBHOOKS_{name.upper()}": str(value) for name, value in settings.items() if value is not None}
        result = CliRunner().invoke(main, list(map(str, arguments)), input=stdin, env=env, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def cli(command, store):
    place = {**DEFAULTS, "data_dir": store.settings.data_dir, "database_url": store.settings.database_url}
    return lambda *arguments, **options: command(*arguments, **place | options)


@pytest.fixture
def dead_port():
    """Ours, and refusing every connection."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]
