"""Imports endpoints in two steps: `plan` checks every row and writes nothing, and `apply` writes in short transactions.

Nothing records how far an import got. A repeat finds the rows that were written unchanged, and writes the rest.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TypeVar

from sqlalchemy import and_, select

from ...db.lookup import find_endpoint
from ...db.models import Endpoint, Installation
from ...db.sql import Keys, Record, Rows
from ...db.store import Actor, Store, Transaction
from ...errors import Invalid, Refused
from ...protocol.urls import parse_url
from ...values.names import clean_uid
from .. import creating, upserting, validation
from ..listing import endpoints_by_id
from .files import Fault, Row

T = TypeVar("T")
Progress = Callable[[int], None]  # is told how many more rows are done

# Each keeps a transaction to some tens of milliseconds. New endpoints share their statements; changes do not.
CHUNK = 500
_CHANGES_PER_CHUNK = 16  # as many as `check_ahead` remembers


class _TenantUid(Record):
    tenant: str
    uid: str


_UIDS, _TENANTS = Rows("uids", _TenantUid), Keys("tenants")
_LIVE = select(Endpoint.id, Endpoint.tenant, Endpoint.uid, Endpoint.url).where(Endpoint.deleted_at.is_(None))
_BY_UID = _LIVE.join(_UIDS.table, and_(Endpoint.uid == _UIDS["uid"], Endpoint.tenant == _UIDS["tenant"]))
_OF_TENANTS = _LIVE.where(_TENANTS.contains(Endpoint.tenant))


@dataclass
class Plan:
    """What an import would do. It may be applied only if it has no `faults`."""

    new: list[tuple[Row, creating.Draft]] = field(default_factory=list)
    changes: list[tuple[Row, str]] = field(default_factory=list)  # each with its endpoint's id
    unchanged: int = 0
    faults: list[Fault] = field(default_factory=list)

    @property
    def counts(self) -> dict[str, int]:
        return {"created": len(self.new), "updated": len(self.changes), "unchanged": self.unchanged}


def plan(store: Store, entries: Sequence[Row | Fault], progress: Progress = lambda rows: None) -> Plan:
    planned = Plan()
    rows = list(_distinct(entries, planned.faults))
    progress(len(entries) - len(rows))
    line_of: dict[str, int] = {}  # by endpoint id
    added: Counter[str] = Counter()  # by tenant
    for chunk in _chunks(rows, CHUNK):
        with store.read() as tx:
            matches = _matches(tx, chunk)
            stored = endpoints_by_id(tx, (ids[0] for ids in matches if ids))
            existing = creating.count_by_tenant(tx, {row.tenant for row in chunk})
        # After the transaction, since checking certificates takes long and needs no query.
        for row, ids in zip(chunk, matches, strict=True):
            try:
                if len(ids) > 1:
                    raise Invalid("url", f"matches {len(ids):,} endpoints ({', '.join(ids[:3])}); give each a uid.")
                if not ids:
                    creating.require_room(tx, existing[row.tenant] + added[row.tenant])
                    planned.new.append((row, creating.draft_endpoint(tx, row.tenant, row.fields, row.enabled)))
                    added[row.tenant] += 1
                elif (first := line_of.setdefault(ids[0], row.line)) != row.line:
                    raise Invalid(
                        "uid" if row.fields.get("uid") else "url", f"names the same endpoint as line {first}."
                    )
                elif validation.would_change(tx, stored[ids[0]], row.fields):
                    planned.changes.append((row, ids[0]))
                else:
                    planned.unchanged += 1
            except Refused as refusal:
                planned.faults.append(Fault(row.line, refusal.detail))
        progress(len(chunk))
    planned.faults.sort()
    return planned


def apply(store: Store, actor: Actor, planned: Plan, progress: Progress = lambda rows: None) -> dict[str, int]:
    """Returns the counts. An endpoint that somebody else has made since the plan is changed, not made again."""
    assert not planned.faults
    changes = list(planned.changes)
    for chunk in _chunks(planned.new, CHUNK):
        with store.write(actor) as tx:
            # Imports take turns here, since no constraint keeps two of them from adding one URL twice.
            tx.execute(select(Installation.id).with_for_update())
            matched = list(zip(chunk, _matches(tx, [row for row, _ in chunk]), strict=True))
            creating.add_endpoints(tx, drafts := [draft for (_, draft), ids in matched if not ids])
        changes += [(row, ids[0]) for (row, _), ids in matched if ids]
        progress(len(drafts))
    # In id order, in which endpoints must be locked.
    for part in _chunks(sorted(changes, key=lambda change: change[1]), _CHANGES_PER_CHUNK):
        for row, _ in part:
            validation.check_ahead(row.tenant, row.fields)
        with store.write(actor) as tx:
            for row, endpoint_id in part:
                upserting.change_endpoint(tx, find_endpoint(tx, row.tenant, endpoint_id, lock=True), row.fields)
        progress(len(part))
    late = len(changes) - len(planned.changes)
    return planned.counts | {"created": len(planned.new) - late, "updated": len(changes)}


def _distinct(entries: Sequence[Row | Fault], faults: list[Fault]) -> Iterator[Row]:
    """The rows that say which endpoint they mean, and mean none that an earlier row does."""
    faults += [entry for entry in entries if isinstance(entry, Fault)]
    rows = [entry for entry in entries if isinstance(entry, Row)]
    by_url = {row.tenant for row in rows if not (row.fields.get("uid") or "").strip()}
    uids: dict[tuple[str, str], Row] = {}
    urls: dict[tuple[str, str], Row] = {}
    for row in rows:
        try:
            if uid := clean_uid(row.fields.pop("uid", None)):
                row.fields["uid"] = uid
                if (first := uids.setdefault((row.tenant, uid), row)) is not row:
                    raise Invalid("uid", f"repeats line {first.line}.")
            elif "url" not in row.fields:
                raise Invalid("url", "is required.")
            if row.tenant in by_url and "url" in row.fields:
                first = urls.setdefault((row.tenant, _address(row.fields["url"])), row)
                if first is not row and not (uid and first.fields.get("uid")):
                    raise Invalid("url", f"repeats line {first.line}; to have both, give each a uid.")
            yield row
        except Invalid as refusal:
            faults.append(Fault(row.line, refusal.detail))


def _matches(tx: Transaction, rows: Sequence[Row]) -> list[list[str]]:
    """For each row, the ids of the endpoints that have its uid or, if it has none, its URL."""
    found = defaultdict(list)
    if uids := [_TenantUid(row.tenant, uid) for row in rows if (uid := row.fields.get("uid"))]:
        for endpoint in tx.execute(_BY_UID, _UIDS.bind(uids)):
            found[endpoint.tenant, endpoint.uid].append(endpoint.id)
    if tenants := {row.tenant for row in rows if "uid" not in row.fields}:
        for endpoint in tx.execute(_OF_TENANTS, _TENANTS.of(tenants)):
            found[endpoint.tenant, _address(endpoint.url)].append(endpoint.id)
    return [found.get((row.tenant, row.fields.get("uid") or _address(row.fields["url"])), []) for row in rows]


@lru_cache(maxsize=50_000)  # each chunk asks again about its tenants' endpoints
def _address(url: str) -> str:
    """The same for every spelling of a URL, and whatever its credentials."""
    return parse_url(url).absolute


def _chunks(items: Sequence[T], size: int) -> Iterable[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
