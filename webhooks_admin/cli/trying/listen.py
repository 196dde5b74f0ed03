"""The `listen` command, which receives webhooks on this machine for testing."""

import time
from datetime import UTC, datetime
from http import HTTPStatus

import click

from ...process import stop_requests
from ...runtime.listening import open_listener, origin_of
from ..common import RECEIVER_PORT, Command, in_utc, note, printable
from .local_receiver import Incoming, Reply, receiving
from .signature_check import Verifier


@click.command(cls=Command)
@click.option("--port", metavar="PORT", type=click.IntRange(0, 65535), default=RECEIVER_PORT, show_default=True)
@click.option("--secret", metavar="SECRET", help="The endpoint's secret, or its whpk_ public key.")
@click.option("--endpoint", "endpoint_id", metavar="ENDPOINT", help="The endpoint's id; needed with a whpk_ key.")
@click.option("--status", metavar="CODE", type=click.IntRange(200, 599), default=200, show_default=True)
def listen(port: int, secret: str | None, endpoint_id: str | None, status: int) -> None:
    """Receive webhooks on this machine, verify them and print them.

    Each request is answered with the code in --status, or with 401 if its signature is not valid.
    """
    verifier = None if secret is None else Verifier(secret, endpoint_id)

    def answer(incoming: Incoming) -> Reply:
        if verifier is None:
            verdict, reply = "signature not checked", Reply(status)
        elif problem := verifier.problem(incoming, time.time()):
            verdict, reply = f"REJECTED: {problem}", Reply(HTTPStatus.UNAUTHORIZED, f"Rejected: {problem}.")
        else:
            verdict, reply = "signature verified", Reply(status)
        click.echo(_describe(incoming, f"{verdict}, answered {reply.status}"))
        return reply

    listener = open_listener(str(port), "--port")
    with stop_requests() as should_stop, receiving(listener, answer):
        note(f"Listening on {origin_of(listener)}/" + ("" if verifier else " (give --secret to verify signatures)"))
        while not should_stop():
            time.sleep(0.1)


def _describe(incoming: Incoming, verdict: str) -> str:
    names = (incoming.headers.get(name, "-") for name in ("webhook-id", "webhook-event-type"))
    head = "  ".join([in_utc(datetime.now(UTC)), incoming.target, *names, verdict])
    # The body is indented, so that a line in it cannot be mistaken for the heading of another request.
    return "\n  ".join(map(printable, [head, *incoming.body.decode(errors="backslashreplace").splitlines()]))
