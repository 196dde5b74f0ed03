"""Implements the console's search box.

The text can be any id, a tag, an idempotency key, an ordering key, a URL, or part of a tenant's id, a host or an
endpoint's uid.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sqlalchemy import select

from ..db.by_message import BOTH_TABLES
from ..db.lookup import find
from ..db.models import Attempt, Delivery, Endpoint, Message, Recovery, Redelivery, Retraction
from ..db.paging import Page
from ..db.sql import id_text
from ..db.store import Transaction
from ..endpoints import listing
from ..endpoints.states import State
from ..errors import NotFound
from . import history
from .history import Filters
from .tenants import TenantSummary, find_tenants

Record = Attempt | Delivery | Message | Redelivery | Recovery | Retraction | Endpoint

# The most specific kind of id comes first. A pasted log line that names an endpoint, a message and a delivery should
# lead to the delivery.
_MODELS: dict[str, Any] = {
    "att": Attempt,
    "dlv": Delivery,
    "msg": Message,
    "rdl": Redelivery,
    "rcv": Recovery,
    "rtr": Retraction,
    "ep": Endpoint,
}
# This matches a whole or shortened id anywhere in the text, because people paste ids with quotes, a header name or a
# whole log line around them.
_ID = re.compile(
    rf"(?P<prefix>{'|'.join(_MODELS)})_(?:[0-9a-f]{{32}}|(?P<head>[0-9a-f]*)(?:…|\.\.\.)(?P<tail>[0-9a-f]{{6,}}))"
)
_ONLY_A_TAIL = re.compile(r"(?:…|\.\.\.)?([0-9a-f]{6})")
_LABELS = ("idempotency_key", "tag", "ordering_key")  # the filters of messages that the whole text is tried as
_SHOWN = 20
_MOST_IDS_READ = 100_000  # the most rows that are read to resolve one shortened id


@dataclass(frozen=True)
class Results:
    only: Record | None  # the single record that the text identifies, if any; other searches are then skipped
    named: list[Record]  # records whose ids appear in the text
    more_named: bool  # whether the text may name more records than `named` holds
    messages: dict[str, Page[Message]]  # for each of `_LABELS` that some message has, the messages that have it
    tenants: Page[TenantSummary]
    endpoints: Page[Endpoint]


def search(tx: Transaction, tenant: str | None, text: str) -> Results:
    nothing: Page[Any] = Page([])
    labelled = {label: _with_label(tx, tenant, label, text) for label in _LABELS}
    messages = {label: page for label, page in labelled.items() if page.items}
    ids = sorted(_ID.finditer(text.lower()), key=lambda match: list(_MODELS).index(match["prefix"]))
    if tenant is not None:  # a customer may not open the page of a recovery or a retraction
        ids = [match for match in ids if match["prefix"] not in ("rcv", "rtr")]
    by_id = [_by_id(tx, tenant, match) for match in ids[:_SHOWN]]
    if by_id and len(by_id[0]) == 1 and not messages:
        return Results(by_id[0][0], by_id[0], False, {}, nothing, nothing)
    if tail := _ONLY_A_TAIL.fullmatch(text.lower()):
        by_id = [_by_short_id(tx, tenant, prefix, "", tail[1]) for prefix in ("dlv", "msg")]
    return Results(
        only=None,
        named=list(dict.fromkeys(record for records in by_id for record in records)),
        more_named=len(ids) > _SHOWN or any(len(records) == _SHOWN for records in by_id),
        messages=messages,
        tenants=find_tenants(tx, text, limit=_SHOWN) if tenant is None else nothing,
        endpoints=listing.find_endpoints(tx, tenant, text, list(State), limit=_SHOWN),
    )


def _with_label(tx: Transaction, tenant: str | None, label: str, text: str) -> Page[Message]:
    wanted: dict[str, Any] = {label: text}
    return history.scan(tx, Message, Filters(tenant=tenant, **wanted), limit=_SHOWN)


def _by_id(tx: Transaction, tenant: str | None, match: re.Match[str]) -> list[Record]:
    if match["tail"]:
        return _by_short_id(tx, tenant, match["prefix"], match["head"], match["tail"])
    with suppress(NotFound):
        return [find(tx, _MODELS[match["prefix"]], tenant, match[0])]
    return []


def _by_short_id(tx: Transaction, tenant: str | None, prefix: str, head: str, tail: str) -> list[Record]:
    """Find the records whose id starts with `head` and ends with `tail`.

    Ids begin with a timestamp, so `head` narrows the search to a few seconds. If `head` is empty, only the newest rows
    are searched.
    """
    model = _MODELS[prefix]
    found: list[str] = []
    for table in BOTH_TABLES if model is Delivery else [model]:
        own = [] if tenant is None else [table.tenant == tenant]
        ids = select(table.id).where(*own, table.id.between(f"{prefix}_{head}", f"{prefix}_{head:f<32}"))
        window = ids.order_by(table.id.desc()).limit(_MOST_IDS_READ).subquery().c
        found += tx.execute(select(window.id).where(id_text(window.id).endswith(tail)).limit(_SHOWN)).scalars()
    return list(tx.session.scalars(select(model).where(model.id.in_(found)).order_by(model.id.desc()).limit(_SHOWN)))
