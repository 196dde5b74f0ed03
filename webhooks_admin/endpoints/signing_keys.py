"""Reveals and rotates an endpoint's signing key."""

from datetime import timedelta

from ..access import audit
from ..db.lookup import find_endpoint
from ..db.models import Endpoint
from ..db.store import Transaction
from ..db.vault import EndpointSecrets
from ..errors import Conflict, Invalid
from ..signing.schemes import Scheme, TextSecretScheme, schemes, signing_problem
from .draft import Draft

MAX_GRACE = timedelta(days=365)


def verification_key(tx: Transaction, endpoint: Endpoint) -> dict[str, str]:
    """Return the key that the receiver verifies signatures with, as `secret` or as `public_key`.

    This function writes no audit log entry, so use it only to answer the caller who has just created or rotated the
    key. Use `reveal_secret` for everybody else.
    """
    return scheme_of(endpoint).reveal(tx.vault.unseal(endpoint.id, endpoint.sealed).key)


def reveal_secret(tx: Transaction, tenant: str | None, endpoint_id: str) -> dict[str, str]:
    """Return the key that the receiver verifies signatures with, and record in the audit log that it was shown."""
    endpoint = find_endpoint(tx, tenant, endpoint_id)
    audit.record(tx, "secret.revealed", endpoint=endpoint)
    return verification_key(tx, endpoint)


def rotate_secret(
    tx: Transaction, tenant: str | None, endpoint_id: str, secret: str | None = None, grace: timedelta | None = None
) -> dict[str, str]:
    """Replace the signing key with `secret`, or with a generated key, and return the receiver's new key.

    The old key also keeps signing for the `grace` period, which defaults to the setting `rotation_grace`.

    If `secret` is already the current key, the call is probably a retry or a repeated import, and nothing is rotated.
    The previous key then keeps its grace period, unless the caller passes a `grace` that ends sooner.
    """
    endpoint = find_endpoint(tx, tenant, endpoint_id, lock=True)
    if grace is not None:
        check_grace(grace)
    secrets = tx.vault.unseal(endpoint.id, endpoint.sealed)
    key = key_from_secret(scheme_of(endpoint), secret)
    if key != secrets.key:
        grace = tx.settings.rotation_grace if grace is None else grace
        secrets.previous_key, secrets.key = secrets.key, key
        _set_grace(tx, endpoint, secrets, grace, "grace of")
    elif grace is not None and endpoint.grace_ends_at and tx.now + grace < endpoint.grace_ends_at:
        _set_grace(tx, endpoint, secrets, grace, "same secret, grace cut to")
    return verification_key(tx, endpoint)


def is_current_secret(tx: Transaction, endpoint: Endpoint, secret: str | None) -> bool:
    return key_from_secret(scheme_of(endpoint), secret) == tx.vault.unseal(endpoint.id, endpoint.sealed).key


def _set_grace(tx: Transaction, endpoint: Endpoint, secrets: EndpointSecrets, grace: timedelta, what: str) -> None:
    if not grace:
        secrets.previous_key = None
    endpoint.sealed = tx.vault.seal(endpoint.id, secrets)
    endpoint.grace_ends_at = tx.now + grace if grace else None
    audit.record(tx, "secret.rotated", f"{what} {grace.total_seconds():,.0f} s", endpoint=endpoint)


def check_grace(grace: timedelta) -> None:
    if not timedelta(0) <= grace <= MAX_GRACE:
        raise Invalid("grace", f"must be from 0 to {MAX_GRACE.days} days.")


def scheme_of(endpoint: Endpoint | Draft) -> Scheme:
    """Return the endpoint's signing scheme. Raises `Conflict` if that scheme is not installed."""
    if endpoint.signing not in schemes():
        cause = "The endpoint's signing scheme is not available; edit the endpoint and choose another."
        raise Conflict("signing", cause, hint=signing_problem(endpoint.signing, endpoint.key_id) or "")
    return schemes()[endpoint.signing]


def key_from_secret(scheme: Scheme, secret: str | None) -> bytes:
    """Return the key bytes for a secret that a user gave, or a newly generated key if the secret is blank."""
    if not (secret and secret.strip()):
        return scheme.new_key()
    return scheme.import_key(secret if isinstance(scheme, TextSecretScheme) else secret.strip())
