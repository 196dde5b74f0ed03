"""Tells whether a change is made by a customer or by the company that runs the installation."""

from sqlalchemy import select

from ..db.models import ApiKey
from ..db.store import Transaction
from .audit import KeyActor, LinkActor


def is_customer(tx: Transaction) -> bool:
    """Return whether the transaction's actor is a portal link, or an API key that is limited to one tenant."""
    if isinstance(tx.actor, KeyActor):
        return tx.execute(select(ApiKey.tenant).where(ApiKey.id == tx.actor.key_id)).scalar() is not None
    return isinstance(tx.actor, LinkActor)
