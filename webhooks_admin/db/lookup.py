"""Finds one row by an id that a user gave, optionally restricted to one tenant."""

from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Select, and_, select

from ..errors import NotFound, quoted
from ..values.ids import clean_id
from ..values.names import is_name
from .models import Attempt, Delivery, Endpoint, Message, Recovery, Redelivery
from .store import Transaction

Owned = TypeVar("Owned", Endpoint, Message, Delivery, Attempt, Redelivery, Recovery)

_BY_PREFIX: dict[str, Any] = {"ep": Endpoint, "msg": Message, "dlv": Delivery, "rdl": Redelivery, "rcv": Recovery}


def find(tx: Transaction, model: type[Owned], tenant: str | None, row_id: str, *, lock: bool = False) -> Owned:
    """Return the row of `model` with this id, or raise `NotFound`. With `lock`, lock it until the transaction ends.

    If `tenant` is given, an endpoint can also be named by its `uid`, and another tenant's row raises exactly the same
    error as a row that does not exist.
    """
    if model is Endpoint and tenant and not clean_id(row_id).startswith("ep_"):
        named = _has_uid(tenant, row_id)
    else:
        named = model.id == clean_id(row_id)
    row = _first(tx, select(model).where(named), lock)
    if row is None or tenant not in (None, row.tenant):
        raise NotFound(f"There is no {model.__name__.lower()} {quoted(row_id)}.")
    return row


def find_endpoint(tx: Transaction, tenant: str | None, endpoint_id: str, *, lock: bool = False) -> Endpoint:
    """Return an endpoint like `find`, but also raise `NotFound` if the endpoint has been deleted."""
    endpoint = find(tx, Endpoint, tenant, endpoint_id, lock=lock)
    if endpoint.deleted:
        raise NotFound(f"The endpoint {endpoint.id} was deleted.")
    return endpoint


def endpoint_by_uid(tx: Transaction, tenant: str, uid: str, *, lock: bool = False) -> Endpoint | None:
    return _first(tx, select(Endpoint).where(_has_uid(tenant, uid)), lock)


def tenant_of(tx: Transaction, row_id: str) -> str | None:
    """Return the tenant that owns the object with this id, or None. The id's prefix says which table to search."""
    model = _BY_PREFIX.get((row_id := clean_id(row_id)).partition("_")[0])
    return tx.execute(select(model.tenant).where(model.id == row_id)).scalar() if model else None


def _has_uid(tenant: str, text: str) -> ColumnElement[bool]:
    uid = text.strip() if is_name(text.strip()) else ""
    return and_(Endpoint.uid == uid, Endpoint.tenant == tenant, Endpoint.deleted_at.is_(None))


def _first(tx: Transaction, query: Select[Owned], lock: bool) -> Owned | None:
    query = query.execution_options(populate_existing=True)
    return tx.session.scalar(query.with_for_update(key_share=True) if lock else query)
