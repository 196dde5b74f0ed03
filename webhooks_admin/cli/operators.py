"""The `operator` commands, which manage the people who log in to the console."""

import sys

import click

from ..access import api_keys, operators, roles, withdrawal
from ..access.withdrawal import KeyChoice
from ..db.store import Transaction
from ..settings.admission import Role
from .common import Group, actor, in_utc, note, opened_runtime, print_table, printable, reading, writing

_password_stdin = click.option(
    "--password-stdin", is_flag=True, help="Read the password from the first line of standard input."
)
_revoke_keys = click.option("--revoke-keys", is_flag=True, help="Revoke the API keys that the operator made.")
_keep_keys = click.option(
    "--keep-keys", is_flag=True, help="Keep the operator's API keys working, although they may still know them."
)


@click.group(cls=Group)
def operator() -> None:
    """Manage the people who log in to the console."""


@operator.command("create")
@click.argument("name")
@_password_stdin
@click.option("--read-only", is_flag=True, help="The operator cannot change anything or see secrets.")
@click.option("--support", is_flag=True, help="The operator is read-only, and sees no payloads or replies either.")
def create_operator(name: str, password_stdin: bool, read_only: bool, support: bool) -> None:
    """Add an operator, asking for their password."""
    if read_only and support:
        raise click.UsageError("Give --read-only or --support, not both.")
    role = Role.SUPPORT if support else Role.READ_ONLY if read_only else Role.ADMIN
    with opened_runtime() as runtime:
        password_hash = operators.hash_password(_read_password(password_stdin))
        with runtime.store.write(actor()) as tx:
            created = operators.create_operator(tx, name, password_hash, role)
    click.echo(f"Created the {'' if role is Role.ADMIN else f'{role} '}operator {created.name}.")


@operator.command("list")
def list_operators() -> None:
    """Show every operator."""
    with reading() as tx:
        rows = [
            (
                one.name,
                roles.present_role(tx, one) or "no access",
                in_utc(one.created_at),
                one.oidc_issuer or "password",
            )
            for one in operators.list_operators(tx)
        ]
        warn_if_provider_is_missing(tx)
    print_table(("NAME", "ROLE", "CREATED", "LOGIN"), rows)


@operator.command("password")
@click.argument("name")
@_password_stdin
def set_password(name: str, password_stdin: bool) -> None:
    """Set a new password and end the operator's sessions."""
    with opened_runtime() as runtime:
        password_hash = operators.hash_password(_read_password(password_stdin))
        with runtime.store.write(actor()) as tx:
            changed = operators.set_password(tx, name, password_hash)
            keys = withdrawal.live_keys_of(tx, changed)
    click.echo(f"Changed the password of {changed.name} and ended their sessions.")
    if keys:
        note(printable(f"The API keys that they made go on working: {', '.join(map(api_keys.described, keys))}."))


@operator.command("role")
@click.argument("name")
@click.argument("role", type=click.Choice([role.value for role in Role], case_sensitive=False))
@_revoke_keys
@_keep_keys
def set_role(name: str, role: str, revoke_keys: bool, keep_keys: bool) -> None:
    """Change an operator's role. Demoting an admin ends the portal links that they made."""
    choice = _key_choice(revoke_keys, keep_keys)
    if choice and role == Role.ADMIN:
        raise click.UsageError(f"--{choice}-keys goes only with read-only or support.")
    with writing() as tx:
        changed = operators.set_role(tx, name, Role(role), keys=choice)
    click.echo(f"{changed.name} is {Role(role).in_words}.")


@operator.command("remove")
@click.argument("name")
@_revoke_keys
@_keep_keys
def remove_operator(name: str, revoke_keys: bool, keep_keys: bool) -> None:
    """Remove an operator, and end their sessions and the portal links that they made."""
    choice = _key_choice(revoke_keys, keep_keys)
    with writing() as tx:
        removed = operators.remove_operator(tx, name, choice)
        remaining = operators.list_operators(tx)
    click.echo(f"Removed the operator {removed.name}.")
    if not remaining:
        note("Nobody can log in now; `webhooks-admin operator create NAME` adds someone.")


def _key_choice(revoke_keys: bool, keep_keys: bool) -> KeyChoice | None:
    if revoke_keys and keep_keys:
        raise click.UsageError("Give --revoke-keys or --keep-keys, not both.")
    return KeyChoice.REVOKE if revoke_keys else KeyChoice.KEEP if keep_keys else None


def _read_password(from_stdin: bool) -> str:
    if from_stdin:
        return sys.stdin.buffer.readline().decode("utf-8-sig", "surrogateescape").rstrip("\r\n")
    if not sys.stdin.isatty():
        raise click.UsageError("There is no terminal to ask for the password; pipe it in with --password-stdin.")
    return click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)


def warn_if_provider_is_missing(tx: Transaction) -> None:
    if not tx.settings.oidc_issuer and any(one.oidc_issuer for one in operators.list_operators(tx)):
        note("This command has no oidc_issuer, so it shows operators who use single sign-on as having no access.")
