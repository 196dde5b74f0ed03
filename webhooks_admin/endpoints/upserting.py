"""Creates an endpoint or updates the existing one, so that a caller can repeat the same PUT request or import."""

from contextlib import suppress

from ..db.lookup import endpoint_by_uid, find_endpoint
from ..db.models import Endpoint
from ..db.store import Transaction
from ..errors import Invalid
from ..signing.schemes import share_a_secret
from ..values.ids import clean_id
from ..values.names import clean_uid
from . import creating, editing, signing_keys, validation
from .tenant_limits import UidTaken
from .validation import Fields


def put_endpoint(tx: Transaction, tenant: str, name: str, fields: Fields, *, enabled: bool) -> tuple[Endpoint, bool]:
    """Update the endpoint whose uid or id is `name`, or create an endpoint if no endpoint has that uid.

    Returns the endpoint and whether it was created. `enabled` applies only to a newly created endpoint.
    """
    if clean_id(name).startswith("ep_"):
        return change_endpoint(tx, find_endpoint(tx, tenant, name, lock=True), fields), False
    if not (uid := clean_uid(name)) or clean_uid(fields.get("uid")) not in (None, uid):
        raise Invalid("uid", "must be given in the path, and a uid in the body must be the same.")
    fields = {**fields, "uid": uid}
    while not (current := endpoint_by_uid(tx, tenant, uid, lock=True)):
        # On PostgreSQL a concurrent call may create the endpoint first. The loop then finds that endpoint and updates
        # it.
        with suppress(UidTaken), tx.connection.begin_nested():
            return creating.create_endpoint(tx, tenant, enabled=enabled, **fields), True
    return change_endpoint(tx, current, fields), False


def change_endpoint(tx: Transaction, current: Endpoint, fields: Fields) -> Endpoint:
    """Update an endpoint like `update_endpoint`, but treat a new `secret` as a rotation with a grace period.

    If the fields also switch to a signing scheme that cannot use the old key, the key is replaced immediately.
    """
    fields, signing = fields.copy(), validation.scheme_name(fields.get("signing"), current.signing)
    can_rotate = signing == current.signing or share_a_secret(current.signing, signing)
    secret = fields.pop("secret", None) if can_rotate else None
    endpoint = editing.update_endpoint(tx, current.tenant, current.id, **fields)
    if secret and secret.strip():
        signing_keys.rotate_secret(tx, current.tenant, current.id, secret)
    return endpoint
