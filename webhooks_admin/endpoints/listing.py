"""Lists, searches and counts endpoints."""

import re
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any

from sqlalchemy import ColumnElement, Select, false, func, or_, select

from ..db.disclosure import secrets_are_visible
from ..db.models import Endpoint
from ..db.paging import PAGE_SIZE, NewestId, Page, fetch_page
from ..db.sql import Keys, has_text
from ..db.store import Transaction
from ..errors import Invalid
from ..protocol.urls import origin_of, parse_url
from ..queue.backlog import count
from ..values.statuses import EndpointKind
from .states import State, in_state
from .stuck import stuck_endpoints

_IDS = Keys("ids")
_MOST_BY_URL = 10_000
_PULL_LABEL = re.compile(r"pull(?: endpoint(?: (?P<name>\S+))?)?", re.IGNORECASE)


def find_endpoints(
    tx: Transaction,
    tenant: str | None,
    text: str = "",
    states: Collection[State] = (),
    cursor: str | None = None,
    limit: int = PAGE_SIZE,
    *,
    stuck: bool | None = None,
) -> Page[Endpoint]:
    """Return a page of endpoints, newest first, optionally limited to a tenant, to states and by a search text.

    Without `states`, every endpoint that is not deleted is included. An endpoint matches if `text` occurs in its
    origin, description, tenant, id or uid, or if `text` is an absolute URL that the endpoint's URL starts with. A
    pull endpoint also matches the label that pages show for it, or the first words of that label.

    A stuck endpoint's state is healthy. `stuck=True` adds such endpoints to those in `states`, and `stuck=False` leaves
    them out.
    """
    wanted = _among(states)
    if stuck is not None and (found := stuck_endpoints(tx, None if tenant is None else [tenant])):
        is_stuck = Endpoint.id.in_([endpoint.id for endpoint in found])
        wanted = wanted | is_stuck if stuck else wanted & ~is_stuck
    query = select(Endpoint).where(wanted)
    if tenant is not None:
        query = query.where(Endpoint.tenant == tenant)
    if text:
        columns = (Endpoint.origin, Endpoint.description, Endpoint.tenant, Endpoint.id, Endpoint.uid)
        by_url = Endpoint.id.in_(_with_url(tx, query, text))
        query = query.where(or_(by_url, _has_pull_label(text), *(has_text(column, text) for column in columns)))
    return fetch_page(tx, query, NewestId(Endpoint.id), cursor, limit)


def _has_pull_label(text: str) -> ColumnElement[bool]:
    if not (label := _PULL_LABEL.fullmatch(text)):
        return false()
    name = label["name"] or ""
    return (Endpoint.kind == EndpointKind.PULL) & (has_text(Endpoint.id, name) | has_text(Endpoint.uid, name))


def _with_url(tx: Transaction, among: Select[Endpoint], text: str) -> list[str]:
    """Return the ids of the endpoints in `among` whose URL starts with `text`.

    URLs are stored encrypted, so every endpoint with the same origin is read and compared in Python. A caller who may
    not see secrets gets no matches, because a match would reveal part of the URL.
    """
    try:
        url = parse_url(text).absolute
    except Invalid:
        return []
    if not secrets_are_visible():
        return []
    same_origin = among.with_only_columns(Endpoint.id, Endpoint.url).where(
        func.lower(Endpoint.origin).in_({origin_of(url), origin_of(text).lower()})
    )
    found = (row.id for row in tx.execute(same_origin) if parse_url(row.url).absolute.startswith(url))
    return list(islice(found, _MOST_BY_URL))


def count_endpoints(tx: Transaction, states: Collection[State] = (), *, cap: int | None = None) -> int:
    """Count the endpoints that are in one of `states`, or all that are not deleted. Counting stops at `cap`."""
    return count(tx, _among(states), cap=cap)


def endpoints_by_id(tx: Transaction, ids: Iterable[str]) -> dict[str, Endpoint]:
    found = tx.session.scalars(select(Endpoint).where(_IDS.contains(Endpoint.id)), _IDS.of(set(ids)))
    return {endpoint.id: endpoint for endpoint in found}


def _among(states: Collection[State]) -> Any:
    return in_state(*states) if states else Endpoint.deleted_at.is_(None)
