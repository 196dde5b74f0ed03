"""Tells a customer's actions from those of the people and programs that run the installation."""

from sqlalchemy import select

from ..db.models import ApiKey
from ..db.store import Transaction
from .audit import KeyActor, LinkActor


def is_customer(tx: Transaction) -> bool:
    """Whether the transaction acts for a portal link, or for an API key that is tied to a tenant."""
    if isinstance(tx.actor, KeyActor):
        return tx.execute(select(ApiKey.tenant).where(ApiKey.id == tx.actor.key_id)).scalar() is not None
    return isinstance(tx.actor, LinkActor)
