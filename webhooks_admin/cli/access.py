"""`api-key` and `operator`."""

import sys

import click

from ..access import api_keys, operators, roles, withdrawal
from ..access.api_keys import KeyScope
from ..access.withdrawal import KeyChoice
from ..db.models import ApiKey
from ..db.store import Transaction
from ..settings.admission import Role
from .common import Group, actor, in_utc, note, opened_runtime, print_table, printable, reading, writing

_password_stdin = click.option(
    "--password-stdin", is_flag=True, help="Read the password from the first line of standard input."
)
_revoke_keys = click.option("--revoke-keys", is_flag=True, help="Revoke the API keys that the operator made.")
_keep_keys = click.option(
    "--keep-keys", is_flag=True, help="Let the API keys that the operator made, and may still know, go on working."
)


@click.group("api-key", cls=Group)
def api_key() -> None:
    """Create, list, keep and revoke the keys that producers use."""


@api_key.command("create")
@click.argument("name")
@click.option("--tenant", metavar="TENANT", help="The only tenant that the key may see.")
@click.option(
    "--scope",
    "scopes",
    type=click.Choice(KeyScope, case_sensitive=False),
    multiple=True,  # to refuse a second, which would otherwise replace the first in silence
    help="All that the key may do: publish, read everything but secrets, or read /metrics.",
)
def create_key(name: str, tenant: str | None, scopes: tuple[KeyScope, ...]) -> None:
    """Print a new key. It cannot be shown again."""
    if len(set(scopes)) > 1:
        raise click.UsageError("A key has one --scope; make a key for each.")
    with writing() as tx:
        _, token = api_keys.create_key(tx, name, tenant, scopes[0] if scopes else None)
    click.echo(token)


@api_key.command("list")
def list_keys() -> None:
    """Show every key, newest first."""
    with reading() as tx:
        keys, restricted = api_keys.list_keys(tx), api_keys.restricted_keys(tx)
        _note_missing_provider(tx)
    headings = ("ID", "NAME", "KEY", "TENANT", "CREATED", "SCOPE", "LAST USED", "MADE BY", "STATE")
    print_table(headings, (_key_row(key, restricted=key in restricted) for key in keys))
    if restricted:
        note(
            "A restricted key was made by somebody who is no longer an admin. It can at most publish until you run "
            "`webhooks-admin api-key keep KEY` or `webhooks-admin api-key revoke KEY`."
        )


def _note_missing_provider(tx: Transaction) -> None:
    if not tx.settings.oidc_issuer and any(one.oidc_issuer for one in operators.list_operators(tx)):
        note("This command has no oidc_issuer, so it takes those who use single sign-on to have no access.")


def _key_row(key: ApiKey, *, restricted: bool) -> tuple[str, ...]:
    return (
        key.id,
        key.name,
        f"{key.hint}...",
        key.tenant or "(all)",
        in_utc(key.created_at),
        key.scope or "(all)",
        in_utc(key.last_used_at) if key.last_used_at else "(no use seen)",
        key.created_by or "(not recorded)",
        "revoked" if key.revoked_at else "restricted" if restricted else "live",
    )


@api_key.command("revoke")
@click.argument("key")
def revoke_key(key: str) -> None:
    """Revoke a key, given by its id, its name or itself."""
    with writing() as tx:
        revoked = api_keys.revoke_key(tx, key)
    click.echo(f"Revoked the key {api_keys.described(revoked)}.")


@api_key.command("keep")
@click.argument("key")
def keep_key(key: str) -> None:
    """Lift the restriction of a key whose maker is no longer an admin."""
    with writing() as tx:
        kept = withdrawal.keep_key(tx, key)
    click.echo(f"Kept the key {api_keys.described(kept)}.")


@click.group(cls=Group)
def operator() -> None:
    """Manage the people who log in to the console."""


@operator.command("create")
@click.argument("name")
@_password_stdin
@click.option("--read-only", is_flag=True, help="May look, but changes nothing and sees no secret.")
def create_operator(name: str, password_stdin: bool, read_only: bool) -> None:
    """Add an operator. Asks for the password."""
    with opened_runtime() as runtime:
        password_hash = operators.hash_password(_read_password(password_stdin))
        with runtime.store.write(actor()) as tx:
            created = operators.create_operator(tx, name, password_hash, read_only=read_only)
    click.echo(f"Created the {'read-only ' if read_only else ''}operator {created.name}.")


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
        _note_missing_provider(tx)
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
    """Change an operator's role. Making an admin read-only ends the portal links that they made."""
    choice = _key_choice(revoke_keys, keep_keys)
    if choice and role == Role.ADMIN:
        raise click.UsageError(f"--{choice}-keys goes only with read-only.")
    with writing() as tx:
        changed = operators.set_role(tx, name, read_only=role != Role.ADMIN, keys=choice)
    click.echo(f"{changed.name} is {'read-only' if changed.read_only else 'an admin'}.")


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
