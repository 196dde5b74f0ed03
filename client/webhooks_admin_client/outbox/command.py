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
from .relay import Relay, log
from .table import REFUSED, SENDING, WAITING, Begin, retry_refused

DESCRIPTION = "Publishes the outbox to the service at $OUTBOX_API_URL, with the key in $OUTBOX_API_KEY."
MAX_PAUSE = 30


class Failed(Exception):
    """The command cannot continue. The exception's message is shown to the user."""


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    run = actions.add_parser("relay", help="publish the waiting events, and keep checking for new ones")
    run.add_argument("--once", action="store_true", help="exit when nothing more can be sent, or at the first failure")
    run.add_argument("--interval", type=_seconds, default=0.5, help="seconds between checks (default: %(default)s)")
    actions.add_parser("status", help="print as JSON the number of waiting events, and the refused events with reasons")
    retry = actions.add_parser("retry", help="queue refused events to be published again")
    retry.add_argument("ids", nargs="*", type=int, metavar="ID", help="row ids (default: all refused rows)")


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
                    say(f"Published: {Relay(begin, client).run()}")
                else:
                    _relay_forever(begin, client, options["interval"], failures)
    except failures as error:
        raise Failed(_first_line(error)) from error


def required_variable(name: str) -> str:
    if value := os.environ.get(name, "").strip():
        return value
    raise Failed(f"Set {name} in the environment.")


def _client() -> Client:
    try:
        return Client(required_variable("OUTBOX_API_URL"), required_variable("OUTBOX_API_KEY"))
    except ValueError as error:
        raise Failed(error) from None


def _relay_forever(begin: Begin, client: Client, interval: float, failures: tuple[type[Exception], ...]) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log.setLevel(log.level or logging.INFO)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _end_at_once)
    log.info("The relay is running.")
    relay, pause = Relay(begin, client), interval
    while True:
        accepted_before = relay.accepted
        try:
            if accepted := relay.run():
                log.info("Published: %d", accepted)
            pause = interval
        except failures as error:
            made_progress = relay.accepted > accepted_before
            pause = interval if made_progress else max(min(pause * 2, MAX_PAUSE), interval)
            log.error("%s (next try in %g s)", _first_line(error), pause)
        time.sleep(pause)


def _end_at_once(*_: object) -> None:
    """Exit the process immediately. This is safe because a relay may be killed at any moment.

    Raising `SystemExit` would not be reliable. If it interrupts a query, the ORM's clean-up can replace it with a
    database error, which the relay retries. If it interrupts a finalizer, Python ignores it.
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
