"""What becomes of an admin's API keys and portal links when they are removed or may no longer change things.

They have seen each key and link that they made, so either would let them go on reading secrets. The links end. A
producer may depend on a key, so somebody has to choose between revoking and keeping it. Where nobody is there to
choose, the key is restricted to publishing until an admin does.
"""

import logging
from enum import StrEnum

from sqlalchemy import select

from ..db.models import ApiKey, Operator
from ..db.store import Transaction
from ..errors import Conflict, quoted
from . import api_keys, audit, portal_links

log = logging.getLogger(__name__)


class KeyChoice(StrEnum):
    """What is done with the live keys that the operator made."""

    REVOKE = "revoke"
    KEEP = "keep"
    RESTRICT = "restrict"  # for when nobody can be asked


def live_keys_of(tx: Transaction, operator: Operator) -> list[ApiKey]:
    made = select(ApiKey).where(ApiKey.maker_id == operator.id, ApiKey.revoked_at.is_(None))
    return list(tx.session.scalars(made.order_by(ApiKey.id)))


def withdraw(tx: Transaction, operator: Operator, choice: KeyChoice | None) -> None:
    """Call it before the operator's row changes. Without a choice it is refused if they made any live key."""
    keys = live_keys_of(tx, operator)
    if keys and choice is None:
        raise Conflict(
            "operator_has_keys",
            f"{operator.name} made live API keys, and may still know them: {', '.join(map(api_keys.described, keys))}.",
            hint="Choose with --revoke-keys or --keep-keys.",
        )
    portal_links.end_links_made_by(tx, operator)
    for key in keys:
        if choice is KeyChoice.REVOKE:
            api_keys.revoke_key(tx, key.id)
        elif choice is KeyChoice.KEEP:
            _keep(tx, key)
        elif not (key.kept_by or key.restricted):
            _restrict(tx, key, operator)


def forget_choices(tx: Transaction, operator: Operator) -> None:
    """For somebody who becomes an admin again: that their keys were kept last time does not decide the next time."""
    for key in live_keys_of(tx, operator):
        key.kept_by = None


def keep_key(tx: Transaction, which: str) -> ApiKey:
    """Gives a restricted key back all that it could do. `which` is its id, its name or the key itself."""
    key = api_keys.find_live_key(tx, which)
    check_is_restricted(tx, key)
    _keep(tx, key)
    return key


def check_is_restricted(tx: Transaction, key: ApiKey) -> None:
    if not api_keys.is_restricted(tx, key):
        raise Conflict("key_not_restricted", f"The key {quoted(key.name)} is not restricted, so it needs no keeping.")


def _keep(tx: Transaction, key: ApiKey) -> None:
    if key.restricted:
        # Its links stopped working when it was restricted, and must not come back with it.
        portal_links.end_links_made_by(tx, key)
    key.restricted, key.kept_by = False, audit.actor_label(tx.actor)
    tx.follow_ups.append(tx.store.cache.forget)
    audit.record(tx, "api_key.kept", api_keys.described(key), tenant=key.tenant)


def _restrict(tx: Transaction, key: ApiKey, maker: Operator) -> None:
    key.restricted = True
    tx.follow_ups.append(tx.store.cache.forget)
    audit.record(tx, "api_key.restricted", f"{api_keys.described(key)}, made by {maker.name}", tenant=key.tenant)
    log.warning("The maker of the API key %s is no longer an admin. It is restricted until kept or revoked.", key.id)
