"""The `api-key` commands, which manage the keys that give access to the API."""

from datetime import datetime

import click

from ..access import api_keys, withdrawal
from ..access.api_keys import KeyScope
from ..db.models import ApiKey
from ..values.times import parse_duration
from .common import Group, in_utc, note, print_table, printable, reading, writing
from .operators import warn_if_provider_is_missing


@click.group("api-key", cls=Group)
def api_key() -> None:
    """Create, list, keep and revoke the keys that producers use."""


@api_key.command("create")
@click.argument("name")
@click.option("--tenant", metavar="TENANT", help="Limit the key to this tenant.")
@click.option(
    "--scope",
    "scopes",
    type=click.Choice(KeyScope, case_sensitive=False),
    multiple=True,  # Click would otherwise silently use only the last of several scopes.
    help="Limit the key to publishing, to reading everything but secrets, or to reading /metrics.",
)
@click.option("--expires-in", metavar="DURATION", help="Let the key expire after this long, such as 90d.")
def create_key(name: str, tenant: str | None, scopes: tuple[KeyScope, ...], expires_in: str | None) -> None:
    """Create an API key and print it. The key cannot be shown again."""
    if len(set(scopes)) > 1:
        raise click.UsageError("A key has one --scope; make a key for each.")
    lifetime = None if expires_in is None else parse_duration(expires_in, "expires_in")
    with writing() as tx:
        key, token = api_keys.create_key(tx, name, tenant, scopes[0] if scopes else None, lifetime)
    click.echo(token)
    if key.expires_at:
        note(f"The key expires at {in_utc(key.expires_at)}.")


@api_key.command("list")
def list_keys() -> None:
    """Show every key, newest first."""
    with reading() as tx:
        keys, restricted = api_keys.list_keys(tx), api_keys.restricted_keys(tx)
        expiring, now = api_keys.expiring_keys(tx), tx.now
        warn_if_provider_is_missing(tx)
    headings = ("ID", "NAME", "KEY", "TENANT", "CREATED", "EXPIRES", "SCOPE", "LAST USED", "MADE BY", "STATE")
    print_table(headings, (_key_row(key, now, restricted=key in restricted) for key in keys))
    if expiring:
        note(printable(f"These keys expire soon: {', '.join(map(api_keys.described, expiring))}."))
    if restricted:
        note(
            "A restricted key was made by somebody who is no longer an admin. It can at most publish until you run "
            "`webhooks-admin api-key keep KEY` or `webhooks-admin api-key revoke KEY`."
        )


def _key_row(key: ApiKey, now: datetime, *, restricted: bool) -> tuple[str, ...]:
    return (
        key.id,
        key.name,
        f"{key.hint}...",
        key.tenant or "(all)",
        in_utc(key.created_at),
        in_utc(key.expires_at) if key.expires_at else "(never)",
        key.scope or "(all)",
        in_utc(key.last_used_at) if key.last_used_at else "(no use seen)",
        key.created_by or "(not recorded)",
        "revoked" if key.revoked_at else "expired" if key.has_expired(now) else "restricted" if restricted else "live",
    )


@api_key.command("revoke")
@click.argument("key")
def revoke_key(key: str) -> None:
    """Revoke an API key. KEY is the key's id, its name or the key itself."""
    with writing() as tx:
        revoked = api_keys.revoke_key(tx, key)
    click.echo(f"Revoked the key {api_keys.described(revoked)}.")


@api_key.command("keep")
@click.argument("key")
def keep_key(key: str) -> None:
    """Give full rights back to a key that was restricted because its creator is no longer an admin."""
    with writing() as tx:
        kept = withdrawal.keep_key(tx, key)
    click.echo(f"Kept the key {api_keys.described(kept)}.")
