"""A relay exits on a signal, whatever it is doing when the signal arrives."""

import signal
import subprocess
import sys

import pytest

RELAY = """
import signal, sqlite3, sys
from contextlib import contextmanager
from webhooks_admin_client.outbox import command

def in_a_query_whose_rollback_fails():
    try:
        signal.raise_signal(int(sys.argv[2]))
    finally:
        raise sqlite3.OperationalError("the rollback failed")

class in_a_finalizer:
    def __del__(self):
        signal.raise_signal(int(sys.argv[2]))

moments = [globals()[sys.argv[1]], lambda: sys.exit("The relay went on after the signal.")]

@contextmanager
def begin():
    moments.pop(0)()
    raise sqlite3.OperationalError("the database is down")
    yield

command.run({"action": "relay", "once": False, "interval": 0.01}, begin, sqlite3.Error, print)
"""


@pytest.mark.parametrize(
    ("moment", "number"), [("in_a_query_whose_rollback_fails", signal.SIGTERM), ("in_a_finalizer", signal.SIGINT)]
)
def test_a_signal_ends_the_relay_even_where_an_exception_would_be_lost(moment, number, service, monkeypatch):
    monkeypatch.setenv("OUTBOX_API_URL", service.url)
    monkeypatch.setenv("OUTBOX_API_KEY", service.key)
    ended = subprocess.run([sys.executable, "-c", RELAY, moment, str(number.value)], capture_output=True, text=True)
    assert (ended.returncode, "The relay is running." in ended.stderr) == (0, True), ended.stderr
