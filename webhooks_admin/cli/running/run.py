"""The `run` command, which migrates the database and then runs the web process and a worker."""

import json
import os
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex

import click

from ...access import api_keys, operators
from ...db.store import Transaction
from ...errors import Invalid
from ...process import stop_requests
from ...protocol.urls import check_destination, parse_url
from ...runtime.listening import origin_of
from ...settings import Settings
from ...signing.schemes import Standard
from ..common import RECEIVER_PORT, Command, actor, config_file, current_settings, note, opened_runtime
from ..database import bring_up_to_date
from .serve import listen_option, open_web_listener
from .supervisor import supervise

_LOCAL_RECEIVER = f"http://127.0.0.1:{RECEIVER_PORT}/"


@dataclass(frozen=True)
class Credentials:
    operator: str
    password: str
    api_key: str

    def __str__(self) -> str:
        return f"  Operator  {self.operator}\n  Password  {self.password}\n  API key   {self.api_key}"


@click.command(cls=Command)
@listen_option
def run(listen: str | None) -> None:
    """Migrate, then run the web process and a worker.

    The first start creates an operator and an API key, and prints them once.
    """
    settings = current_settings()
    # The port is opened first. The credentials are shown only once, so a start that will fail must not create them.
    with open_web_listener(listen) as listener:
        note(bring_up_to_date(settings))
        with stop_requests() as should_stop:
            with opened_runtime(settings) as runtime, runtime.store.write(actor()) as tx:
                # The credentials are printed before the commit, so that they are not stored if printing fails.
                click.echo(_welcome(tx, origin_of(listener)))
            config = {"WEBHOOKS_CONFIG": str(file)} if (file := config_file()) else {}
            supervise(settings, listener, {**os.environ, **config}, should_stop)


def first_credentials(tx: Transaction) -> Credentials:
    password = "-".join(token_hex(3) for _ in range(4))
    operator = operators.create_operator(tx, "admin", operators.hash_password(password))
    return Credentials(operator.name, password, api_keys.create_key(tx, "first key")[1])


def _welcome(tx: Transaction, origin: str) -> str:
    console = f"\n  Console   {tx.settings.public_url or origin}/\n"
    has_operator, has_key = bool(operators.list_operators(tx)), bool(api_keys.list_keys(tx))
    # Revoked keys stay listed, so removing every operator and key does not cause new credentials to be created.
    if has_operator or has_key:
        command = _own_command(with_config=True)
        if has_operator:
            return f"{console}  A lost password is replaced with: {command} operator password NAME\n"
        return f"{console}  Nobody can log in yet. Add someone with: {command} operator create NAME\n"
    credentials = first_credentials(tx)
    return (
        f"{console}{credentials}\n\nThe password and the key are shown only this once.\n\n"
        f"{_first_webhook(tx.settings, origin, credentials.api_key)}\n"
    )


def _first_webhook(settings: Settings, origin: str, api_key: str) -> str:
    def curl(resource: str, **body: object) -> str:
        return (
            f"  curl {shlex.quote(f'{origin}/api/v1/tenants/acme/{resource}')} -H 'Authorization: Bearer {api_key}' "
            f"-H 'Content-Type: application/json' -d {shlex.quote(json.dumps(body))}"
        )

    secret = Standard().reveal(Standard().new_key())["secret"]
    steps = [
        "To send a first webhook, start a receiver in a second terminal:",
        f"  {_own_command()} listen --secret {secret}",
        "Then, in a third, add it as an endpoint and publish a message:",
        curl("endpoints", url=_LOCAL_RECEIVER, secret=secret),
        curl("messages", event_type="invoice.paid", payload={"invoice": 42}),
    ]
    try:
        check_destination(parse_url(_LOCAL_RECEIVER), settings.address_policy, settings.allow_http)
    except Invalid:
        steps.append(
            "The present settings refuse that receiver, which is on this machine and speaks plain http.\n"
            "Put a public https URL in its place, or start again with these in the environment:\n"
            "  WEBHOOKS_ALLOW_HTTP=true WEBHOOKS_ALLOWED_NETWORKS=127.0.0.1"
            + (" WEBHOOKS_BLOCKED_NETWORKS=none" if settings.blocked_networks else "")
        )
    return "\n\n".join(steps)


def _own_command(*, with_config: bool = False) -> str:
    """Return the command that runs this program in another terminal, where its virtual environment may be inactive."""
    script = Path(sys.argv[0]).absolute()
    words = [str(script)] if script.name == "webhooks-admin" else [sys.executable, "-m", "webhooks_admin"]
    if sys.prefix == sys.base_prefix and shutil.which(script.name) == str(script):
        words = [script.name]
    if with_config and (file := config_file()):
        words += ["--config", str(file)]
    return shlex.join(words)
