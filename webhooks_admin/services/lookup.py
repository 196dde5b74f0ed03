"""Finds one row by an id that somebody gave, within a tenant."""

from typing import TypeVar

from sqlalchemy import select

from ..errors import NotFound, quoted
from ..rules.ids import clean_id
from ..storage.models import Attempt, Delivery, Endpoint, Message, Recovery, Redelivery
from ..storage.store import Transaction

Owned = TypeVar("Owned", Endpoint, Message, Delivery, Attempt, Redelivery, Recovery)


def find(tx: Transaction, model: type[Owned], tenant: str | None, row_id: str, *, lock: bool = False) -> Owned:
    """Another tenant's row is not found, in the same words as one that does not exist."""
    query = select(model).where(model.id == clean_id(row_id)).execution_options(populate_existing=True)
    row = tx.session.scalar(query.with_for_update(key_share=True) if lock else query)
    if row is None or tenant not in (None, row.tenant):
        raise NotFound(f"There is no {model.__name__.lower()} {quoted(row_id)}.")
    return row


def find_endpoint(tx: Transaction, tenant: str | None, endpoint_id: str, *, lock: bool = False) -> Endpoint:
    """One that is not deleted."""
    endpoint = find(tx, Endpoint, tenant, endpoint_id, lock=lock)
    if endpoint.deleted:
        raise NotFound(f"The endpoint {endpoint.id} was deleted.")
    return endpoint
