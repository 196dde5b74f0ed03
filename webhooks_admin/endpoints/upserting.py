"""Brings an endpoint to the state that a caller describes, whether or not it exists yet."""

from contextlib import suppress

from ..db.lookup import endpoint_by_uid, find_endpoint
from ..db.models import Endpoint
from ..db.store import Transaction
from ..errors import Invalid
from ..signing.schemes import share_a_secret
from ..values.ids import clean_id
from ..values.names import clean_uid
from . import creating, editing, signing_keys, validation
from .validation import Fields


def put_endpoint(tx: Transaction, tenant: str, name: str, fields: Fields, *, enabled: bool) -> tuple[Endpoint, bool]:
    """The endpoint of this uid or id, and whether it had to be made. Only then does `enabled` count."""
    if clean_id(name).startswith("ep_"):
        return change_endpoint(tx, find_endpoint(tx, tenant, name, lock=True), fields), False
    if not (uid := clean_uid(name)) or clean_uid(fields.get("uid")) not in (None, uid):
        raise Invalid("uid", "must stand in the path, and the body may only repeat it.")
    fields = {**fields, "uid": uid}
    while not (current := endpoint_by_uid(tx, tenant, uid, lock=True)):
        # On PostgreSQL a racing call may make it first, and this one then changes it.
        with suppress(validation.UidTaken), tx.connection.begin_nested():
            return creating.create_endpoint(tx, tenant, enabled=enabled, **fields), True
    return change_endpoint(tx, current, fields), False


def change_endpoint(tx: Transaction, current: Endpoint, fields: Fields) -> Endpoint:
    """Another secret is a rotation, with its grace, unless it comes with a scheme that cannot use the old one."""
    fields, signing = fields.copy(), validation.scheme_name(fields.get("signing"), current.signing)
    can_rotate = signing == current.signing or share_a_secret(current.signing, signing)
    secret = fields.pop("secret", None) if can_rotate else None
    endpoint = editing.update_endpoint(tx, current.tenant, current.id, **fields)
    if secret and secret.strip():
        signing_keys.rotate_secret(tx, current.tenant, current.id, secret)
    return endpoint
