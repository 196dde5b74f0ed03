"""The outbox's command line, which `webhooks-outbox` and Django's `manage.py webhooks_outbox` share."""

import json
import logging
import os
import signal
import time
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Mapping
from typing import Any

from ..clients import Client
from ..errors import WebhooksError
from .relay import log, relay
from .table import REFUSED, SENDING, WAITING, Begin, retry_refused

DESCRIPTION = "Publishes the outbox to the service at $OUTBOX_API_URL, with the key in $OUTBOX_API_KEY."
MAX_PAUSE = 30


class Failed(Exception):
    """The command cannot go on, for the reason that it gives."""


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    run = actions.add_parser("relay", help="publish what waits, and keep looking for more")
    run.add_argument("--once", action="store_true", help="end when nothing waits, or at the first failure")
    run.add_argument("--interval", type=_seconds, default=0.5, help="seconds between looks (default: %(default)s)")
    actions.add_parser("status", help="print as JSON how much waits, and what was set aside and why")
    retry = actions.add_parser("retry", help="let rows that were set aside wait again")
    retry.add_argument("ids", nargs="*", type=int, metavar="ID", help="default: all of them")


def run(options: Mapping[str, Any], begin: Begin, database_error: type[Exception], say: Callable[[str], None]) -> None:
    failures = (WebhooksError, database_error)
    try:
        if options["action"] == "status":
            say(json.dumps(_status(begin), indent=2))
        elif options["action"] == "retry":
            say(f"Waiting again: {retry_refused(begin, options['ids'])}")
        else:
            with _client() as client:
                if options["once"]:
                    say(f"Published: {relay(begin, client)}")
                else:
                    _relay_forever(begin, client, options["interval"], failures)
    except failures as error:
        raise Failed(_first_line(error)) from error


def variable(name: str) -> str:
    if value := os.environ.get(name, "").strip():
        return value
    raise Failed(f"Set {name} in the environment.")


def _client() -> Client:
    try:
        return Client(variable("OUTBOX_API_URL"), variable("OUTBOX_API_KEY"))
    except ValueError as error:
        raise Failed(error) from None


def _relay_forever(begin: Begin, client: Client, interval: float, failures: tuple[type[Exception], ...]) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log.setLevel(log.level or logging.INFO)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _end_at_once)
    log.info("The relay is running.")
    pause = interval
    while True:
        try:
            if accepted := relay(begin, client):
                log.info("Published: %d", accepted)
            pause = interval
        except failures as error:
            pause = max(min(pause * 2, MAX_PAUSE), interval)
            log.error("%s (next try in %g s)", _first_line(error), pause)
        time.sleep(pause)


def _end_at_once(*_: object) -> None:
    """A relay may be killed at any moment, so it has nothing to finish.

    An exception such as `SystemExit` could be lost. If it interrupts a query, the ORM's clean-up can raise a database
    error in its place, which the relay retries; and Python ignores one that interrupts a finalizer.
    """
    os._exit(0)


def _status(begin: Begin) -> dict[str, Any]:
    with begin() as rows:
        waiting = rows.count(state=[WAITING, SENDING])
        oldest = rows.select(("created_at",), 1, state=[WAITING, SENDING])
        refused = rows.select(("id", "tenant", "event_type", "refusal"), state=REFUSED)
    age = int(time.time()) - oldest[0].created_at if oldest else 0
    return {"waiting": waiting, "oldest_seconds": age, "refused": [row._asdict() for row in refused]}


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


def _seconds(text: str) -> float:
    try:
        if 0 < (seconds := float(text)) <= 3600:
            return seconds
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is not a number of seconds above 0 and up to 3600, such as 0.5")
