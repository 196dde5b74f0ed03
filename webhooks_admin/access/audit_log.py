"""Lists the audit log's entries with any combination of filters, at a cost that the log's length does not raise.

Like the history lists, it reads windows of the index that reaches furthest back, and applies the other filters to them.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import func, or_, select
from sqlalchemy.orm import aliased

from ..db.models import AuditEntry
from ..db.paging import PAGE_SIZE, Page, clean_cursor
from ..db.store import Transaction
from ..db.windows import AnyOf, Bounds, Index, best_index
from ..values.ids import created_at_of, id_floor
from ..values.times import check_range

_MOST_WINDOWS = 10  # the most windows that are read for one page
_NAMES = (AuditEntry.actor, AuditEntry.key_id, AuditEntry.link_user)
_ID_OF_AN_ACTOR = re.compile(r"(key|lnk)_[0-9a-f]{32}")


@dataclass(frozen=True)
class _Filter:
    condition: Callable[[Any], Any]  # takes the columns of a window, and returns the SQL condition
    index: Index | AnyOf | None = None


def list_entries(
    tx: Transaction,
    tenant: str | None,
    endpoint_id: str | None = None,
    cursor: str | None = None,
    limit: int = PAGE_SIZE,
    *,
    who: str = "",
    actor: str = "",
    channel: str = "",
    action: str = "",
    since: datetime | None = None,
    until: datetime | None = None,
) -> Page[AuditEntry]:
    """Return a page of audit entries, newest first. The page can be short or empty and still have a `next_cursor`.

    `who` matches any part of the actor's name, API key id or portal user, and may be a shortened id as the console
    shows it. `actor` must equal the API key id, or else the portal user, or else the actor's name. `action` is the
    whole name of an action, or else any part of one, in which dots, underscores and spaces are the same.
    """
    check_range(since, until)
    ends = [id_floor("aud", until) if until else None, cursor and clean_cursor(cursor)]
    bounds = Bounds(id_floor("aud", since) if since else None, min(filter(None, ends), default=None))
    actions = _actions_like(tx, action) if action else None
    if actions == []:
        return Page([])
    filters = list(_filters(tenant, endpoint_id, who, actor, channel, actions))
    entries: list[AuditEntry] = []
    for _ in range(_MOST_WINDOWS):
        found, floor = _read_window(tx, filters, bounds, limit + 1 - len(entries))
        entries += found
        if len(entries) > limit:
            return Page(entries[:limit], entries[limit - 1].id)
        if floor is None:
            return Page(entries)
        bounds = Bounds(bounds.start, floor)
    return Page(entries, floor, stopped_at=created_at_of(str(floor)))


def _read_window(
    tx: Transaction, filters: list[_Filter], bounds: Bounds, limit: int
) -> tuple[list[AuditEntry], str | None]:
    """Return the matching entries of the next window, and its floor."""
    indexes = [each.index for each in filters if each.index] or [Index(AuditEntry)]
    index, floor = best_index(tx, indexes, bounds)
    window = aliased(
        AuditEntry, index.window(tx, select(AuditEntry.__table__), bounds, floor).subquery(), adapt_on_names=True
    )
    query = select(window).where(*(each.condition(window) for each in filters))
    return list(tx.session.scalars(query.order_by(window.id.desc()).limit(limit))), floor


def _filters(
    tenant: str | None, endpoint_id: str | None, who: str, actor: str, channel: str, actions: list[str] | None
) -> Iterator[_Filter]:
    if tenant is not None:
        yield _Filter(lambda row: row.tenant == tenant, Index(AuditEntry, AuditEntry.tenant, tenant))
    if endpoint_id is not None:
        yield _Filter(
            lambda row: row.endpoint_id == endpoint_id, Index(AuditEntry, AuditEntry.endpoint_id, endpoint_id)
        )
    if who:
        part = who.rpartition("…")[2]
        yield _Filter(
            lambda row: or_(*(getattr(row, name.key).icontains(part, autoescape=True) for name in _NAMES)),
            _named(who) if _ID_OF_AN_ACTOR.fullmatch(who) else None,
        )
    if actor:
        yield _Filter(lambda row: func.coalesce(row.key_id, row.link_user, row.actor) == actor, _named(actor))
    if channel:
        yield _Filter(lambda row: row.channel == channel)
    if actions:
        by_action = AnyOf([Index(AuditEntry, AuditEntry.action, action) for action in actions])
        yield _Filter(lambda row: row.action.in_(actions), by_action)


def _named(name: str) -> AnyOf:
    return AnyOf([Index(AuditEntry, column, name) for column in _NAMES])


def _actions_like(tx: Transaction, text: str) -> list[str]:
    """Return the actions in the log that `text` stands for. Each action is found with one step through the index."""
    steps = select(func.min(AuditEntry.action).label("action")).cte("actions", recursive=True)
    following = select(func.min(AuditEntry.action)).where(AuditEntry.action > steps.c.action).scalar_subquery()
    steps = steps.union_all(select(following).where(steps.c.action.is_not(None)))
    actions = {_spelled_out(action): action for action in tx.execute(select(steps.c.action)).scalars() if action}
    wanted = _spelled_out(text.removesuffix("*"))
    return [actions[wanted]] if wanted in actions else [action for words, action in actions.items() if wanted in words]


def _spelled_out(action: str) -> str:
    return re.sub(r"[\s._]+", " ", action.lower())
