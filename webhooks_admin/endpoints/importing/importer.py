"""Imports endpoints in two steps: `plan` checks every row and writes nothing, and `apply` writes in short transactions.

An import does not record its progress. When an interrupted import is run again, the rows that were already written are
found to be unchanged, and only the remaining rows are written.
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
from ...values.statuses import EndpointKind
from .. import creating, tenant_limits, upserting, validation
from ..draft import Draft
from ..listing import endpoints_by_id
from .files import Fault, Row

T = TypeVar("T")
Progress = Callable[[int], None]  # called with the number of rows done since the previous call

# These sizes keep a transaction to some tens of milliseconds. New endpoints are inserted together, but each changed
# endpoint needs its own statements, so a chunk of changes is smaller.
CHUNK = 500
_CHANGES_PER_CHUNK = 16  # the number of results that `run_slow_checks` caches


class _TenantUid(Record):
    tenant: str
    uid: str


_UIDS, _TENANTS = Rows("uids", _TenantUid), Keys("tenants")
_LIVE = select(Endpoint.id, Endpoint.tenant, Endpoint.uid, Endpoint.url).where(Endpoint.deleted_at.is_(None))
_BY_UID = _LIVE.join(_UIDS.table, and_(Endpoint.uid == _UIDS["uid"], Endpoint.tenant == _UIDS["tenant"]))
_OF_TENANTS = _LIVE.where(_TENANTS.contains(Endpoint.tenant), Endpoint.kind == EndpointKind.PUSH)


@dataclass
class Plan:
    """The endpoints that an import would create, change or leave unchanged. A plan with `faults` cannot be applied."""

    new: list[tuple[Row, Draft]] = field(default_factory=list)
    changes: list[tuple[Row, str]] = field(default_factory=list)  # each row with the id of the endpoint that it changes
    unchanged: int = 0
    faults: list[Fault] = field(default_factory=list)

    @property
    def counts(self) -> dict[str, int]:
        return {"created": len(self.new), "updated": len(self.changes), "unchanged": self.unchanged}


def plan(store: Store, entries: Sequence[Row | Fault], progress: Progress = lambda rows: None) -> Plan:
    """Validate every row and compare it with the stored endpoints, without writing anything."""
    planned = Plan()
    rows = list(_distinct(entries, planned.faults))
    progress(len(entries) - len(rows))
    line_of: dict[str, int] = {}  # the first line that refers to each endpoint id
    added: Counter[str] = Counter()  # the number of new endpoints of each tenant
    for chunk in _chunks(rows, CHUNK):
        with store.read() as tx:
            matches = _matches(tx, chunk)
            stored = endpoints_by_id(tx, (ids[0] for ids in matches if ids))
            tenants = {row.tenant for row in chunk}
            existing, maximums = tenant_limits.count_by_tenant(tx, tenants), tenant_limits.planned_maximums(tx, tenants)
        # The rows are validated after the transaction has ended, because checking certificates is slow and needs no
        # query.
        for row, ids in zip(chunk, matches, strict=True):
            try:
                if len(ids) > 1:
                    raise Invalid("url", f"matches {len(ids):,} endpoints ({', '.join(ids[:3])}); give each a uid.")
                if not ids:
                    count = existing[row.tenant] + added[row.tenant]
                    tenant_limits.check_endpoint_limit(tx, count, maximums.get(row.tenant))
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
    """Write the plan to the database, and return the numbers of created, updated and unchanged endpoints.

    If somebody else has created a planned endpoint in the meantime, that endpoint is updated and not duplicated.
    """
    assert not planned.faults
    changes = list(planned.changes)
    for chunk in _chunks(planned.new, CHUNK):
        with store.write(actor) as tx:
            # This lock makes concurrent imports wait for each other, because no database constraint prevents two
            # imports from adding the same URL.
            tx.execute(select(Installation.id).with_for_update())
            matched = list(zip(chunk, _matches(tx, [row for row, _ in chunk]), strict=True))
            creating.add_endpoints(tx, drafts := [draft for (_, draft), ids in matched if not ids])
        changes += [(row, ids[0]) for (row, _), ids in matched if ids]
        progress(len(drafts))
    # Endpoints must always be locked in the order of their ids, to avoid deadlocks.
    for part in _chunks(sorted(changes, key=lambda change: change[1]), _CHANGES_PER_CHUNK):
        for row, _ in part:
            validation.run_slow_checks(row.tenant, row.fields)
        with store.write(actor) as tx:
            for row, endpoint_id in part:
                upserting.change_endpoint(tx, find_endpoint(tx, row.tenant, endpoint_id, lock=True), row.fields)
        progress(len(part))
    late = len(changes) - len(planned.changes)
    return planned.counts | {"created": len(planned.new) - late, "updated": len(changes)}


def _distinct(entries: Sequence[Row | Fault], faults: list[Fault]) -> Iterator[Row]:
    """Yield the rows that identify an endpoint by uid or URL and do not repeat an earlier row.

    Every other entry adds an error to `faults`.
    """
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
            elif row.fields.get("kind", "").strip().lower() == EndpointKind.PULL:
                raise Invalid("uid", "is required for a pull endpoint, which has no URL to be known by.")
            elif not row.fields.get("url"):
                raise Invalid("url", "is required.")
            if row.tenant in by_url and row.fields.get("url"):
                first = urls.setdefault((row.tenant, _address(row.fields["url"])), row)
                if first is not row and not (uid and first.fields.get("uid")):
                    raise Invalid("url", f"repeats line {first.line}; to have both, give each a uid.")
            yield row
        except Invalid as refusal:
            faults.append(Fault(row.line, refusal.detail))


def _matches(tx: Transaction, rows: Sequence[Row]) -> list[list[str]]:
    """Return, for each row, the ids of the stored endpoints with the row's uid or, if it has no uid, with its URL."""
    found = defaultdict(list)
    if uids := [_TenantUid(row.tenant, uid) for row in rows if (uid := row.fields.get("uid"))]:
        for endpoint in tx.execute(_BY_UID, _UIDS.bind(uids)):
            found[endpoint.tenant, endpoint.uid].append(endpoint.id)
    if tenants := {row.tenant for row in rows if "uid" not in row.fields}:
        for endpoint in tx.execute(_OF_TENANTS, _TENANTS.of(tenants)):
            found[endpoint.tenant, _address(endpoint.url)].append(endpoint.id)
    return [found.get((row.tenant, row.fields.get("uid") or _address(row.fields["url"])), []) for row in rows]


@lru_cache(maxsize=50_000)  # every chunk normalises the URLs of its tenants' endpoints again
def _address(url: str) -> str:
    """Return the URL in a normalised form without credentials, so that different spellings compare equal."""
    return parse_url(url).absolute


def _chunks(items: Sequence[T], size: int) -> Iterable[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
