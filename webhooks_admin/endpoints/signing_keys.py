"""Reveals and rotates an endpoint's signing key."""

from datetime import timedelta

from ..access import audit
from ..db.lookup import find_endpoint
from ..db.models import Endpoint
from ..db.store import Transaction
from ..db.vault import EndpointSecrets
from ..errors import Conflict, Invalid
from ..signing.schemes import Scheme, TextSecretScheme, schemes, signing_problem

MAX_GRACE = timedelta(days=365)


def receivers_key(tx: Transaction, endpoint: Endpoint) -> dict[str, str]:
    """`secret` or `public_key`, for whoever has just made it. Anyone else goes through `reveal_secret`."""
    return scheme_of(endpoint).reveal(tx.vault.unseal(endpoint.id, endpoint.sealed).key)


def reveal_secret(tx: Transaction, tenant: str | None, endpoint_id: str) -> dict[str, str]:
    endpoint = find_endpoint(tx, tenant, endpoint_id)
    audit.record(tx, "secret.revealed", endpoint=endpoint)
    return receivers_key(tx, endpoint)


def rotate_secret(
    tx: Transaction, tenant: str | None, endpoint_id: str, secret: str | None = None, grace: timedelta | None = None
) -> dict[str, str]:
    """Replaces the key, and lets the old one go on signing for `grace`.

    The current secret is no new key. It may be a retried call or a repeated import, so the key before it keeps its
    grace, unless the caller names a `grace` that ends sooner.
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
    return receivers_key(tx, endpoint)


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


def scheme_of(endpoint: Endpoint) -> Scheme:
    if endpoint.signing not in schemes():
        cause = "The endpoint's signing scheme is not available; edit the endpoint and choose another."
        raise Conflict("signing", cause, hint=signing_problem(endpoint.signing, endpoint.key_id) or "")
    return schemes()[endpoint.signing]


def key_from_secret(scheme: Scheme, secret: str | None) -> bytes:
    if not (secret and secret.strip()):
        return scheme.new_key()
    return scheme.import_key(secret if isinstance(scheme, TextSecretScheme) else secret.strip())
