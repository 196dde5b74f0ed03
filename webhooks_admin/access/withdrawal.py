"""Deals with an admin's API keys and portal links when the admin is removed or demoted.

The admin saw each key and link when making it, and could use any of them to go on reading secrets. The links are ended.
An application may depend on a key, so whoever removes the admin must choose to revoke or keep the keys. If nobody can
be asked, as when the single sign-on settings change, the keys are restricted to publishing until an admin chooses.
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
    """What to do with the live API keys that a former admin made."""

    REVOKE = "revoke"
    KEEP = "keep"
    RESTRICT = "restrict"  # allow only publishing; used when nobody can be asked to choose


def live_keys_of(tx: Transaction, operator: Operator) -> list[ApiKey]:
    made = select(ApiKey).where(ApiKey.maker_id == operator.id, api_keys.live_condition(tx))
    return list(tx.session.scalars(made.order_by(ApiKey.id)))


def withdraw(tx: Transaction, operator: Operator, choice: KeyChoice | None) -> None:
    """End the operator's portal links and apply `choice` to the operator's API keys.

    Call this before changing or deleting the operator's row. It raises `Conflict` if `choice` is None and the operator
    made any live key.
    """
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
    """Clear the "kept" mark on the keys of an operator who becomes an admin again.

    If the operator loses the role a second time, somebody must choose again whether to keep the keys.
    """
    for key in live_keys_of(tx, operator):
        key.kept_by = None


def keep_key(tx: Transaction, which: str) -> ApiKey:
    """Restore the full rights of the restricted API key whose id, name or secret value is `which`."""
    key = api_keys.find_live_key(tx, which)
    check_is_restricted(tx, key)
    _keep(tx, key)
    return key


def check_is_restricted(tx: Transaction, key: ApiKey) -> None:
    if not api_keys.is_restricted(tx, key):
        raise Conflict("key_not_restricted", f"The key {quoted(key.name)} is not restricted, so it needs no keeping.")


def _keep(tx: Transaction, key: ApiKey) -> None:
    if key.restricted:
        # The key's portal links stopped working when the key was restricted, and must not start working again.
        portal_links.end_links_made_by(tx, key)
    key.restricted, key.kept_by = False, audit.actor_label(tx.actor)
    tx.follow_ups.append(tx.store.cache.forget)
    audit.record(tx, "api_key.kept", api_keys.described(key), tenant=key.tenant)


def _restrict(tx: Transaction, key: ApiKey, maker: Operator) -> None:
    key.restricted = True
    tx.follow_ups.append(tx.store.cache.forget)
    audit.record(tx, "api_key.restricted", f"{api_keys.described(key)}, made by {maker.name}", tenant=key.tenant)
    log.warning("The maker of the API key %s is no longer an admin. It is restricted until kept or revoked.", key.id)
