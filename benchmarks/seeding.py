"""Fills a database with endpoints, a backlog or a week of finished deliveries, far faster than the API would."""

import random
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import timedelta
from typing import Any

from sqlalchemy import Connection, false, insert, literal

from webhooks_admin.db.models import Attempt, Endpoint, FinishedDelivery, Message, Payload, Rollup
from webhooks_admin.db.models.operations import DURATION_BUCKETS_MS, EVERY_ENDPOINT
from webhooks_admin.db.sql import Record, Rows, stored_like, upsert
from webhooks_admin.db.vault import EndpointSecrets
from webhooks_admin.publishing import publisher
from webhooks_admin.tenants.registry import ensure_tenants
from webhooks_admin.values.ids import new_id
from webhooks_admin.values.times import to_micros

from .product import Site
from .traffic.workload import EVENT_TYPE, PAYLOAD_BYTES, payload, tenant

SPAN = timedelta(days=7)
OLD_MESSAGE = 10**8  # the number in every seeded payload
EVENT_TYPES = (EVENT_TYPE, "invoice.created", "customer.updated", "refund.issued")

_CHUNK = 10_000
_HOUR = 3600 * 10**6
_FAILURES = (("http_status", 500), ("http_status", 503), ("timeout", None), ("connection", None))


class _History(Record):
    """A message, its one delivery and that one's attempt are all made from the same row."""

    suffix: str
    endpoint_id: str
    tenant: str
    event_type: str
    at: int
    status: str
    error_code: str | None
    status_code: int | None
    duration_ms: int


class _Total(Record):
    endpoint_id: str
    hour: int
    error_code: str
    status_code: int
    bucket_ms: int
    attempts: int
    total_ms: int
    last_at: int


_Rollups = dict[tuple[Any, ...], list[int]]  # the last three fields of a `_Total`, by the others
_ROW = Rows("history", _History)


def _id(column: Any) -> Any:
    return stored_like(column, literal(f"{column.type.prefix}_") + _ROW["suffix"])


# The fields of `_History` that are named like a column are copied to it.
_INSERTS = (
    _ROW.insert(Message, id=_id(Message.id), created_at=_ROW["at"]),
    _ROW.insert(
        Payload,
        message_id=_id(Message.id),
        size=literal(PAYLOAD_BYTES),
        content=literal(payload(OLD_MESSAGE), Payload.content.type),
    ),
    _ROW.insert(
        FinishedDelivery,
        id=_id(FinishedDelivery.id),
        message_id=_id(Message.id),
        created_at=_ROW["at"],
        priority=literal(1),
        attempts=literal(1),
        needs_resend=_ROW["error_code"].is_not(None),
    ),
    _ROW.insert(
        Attempt,
        id=_id(Attempt.id),
        delivery_id=_id(FinishedDelivery.id),
        started_at=_ROW["at"],
        series=literal(1),
        number=literal(1),
        address=literal("127.0.0.1"),
        response_truncated=false(),
        response_excerpt=literal("ok", Attempt.response_excerpt.type),
    ),
)


def seed_endpoints(site: Site, tenants_and_urls: Sequence[tuple[str, str]]) -> list[str]:
    with site.store.write() as tx:
        ensure_tenants(tx, {name for name, _ in tenants_and_urls})
    added = []
    for first in range(0, len(tenants_and_urls), _CHUNK):
        with site.store.write() as tx:
            rows = []
            for name, url in tenants_and_urls[first : first + _CHUNK]:
                added.append(endpoint_id := new_id("ep", tx.now))
                sealed = tx.vault.seal(endpoint_id, EndpointSecrets(key=bytes(32)))
                about = {"id": endpoint_id, "tenant": name, "url": url, "created_at": tx.now}
                rows.append({**about, "signing": "standard", "sealed": sealed})
            tx.execute(insert(Endpoint), rows)
    site.endpoint_ids += added
    return added


def seed_waiting(site: Site, tenants: Iterable[str], messages: int) -> None:
    """So many tiny messages for each tenant, which are held back until the site releases them."""
    tiny = (publisher.NewMessage(name, EVENT_TYPE, b"1") for name in tenants for _ in range(messages))
    site.publish_held(tiny, publisher.MAX_BATCH)


def seed_history(site: Site, count: int, failing: float, first_endpoint: int = 0, *, in_turn: bool = True) -> None:
    """`count` deliveries, dealt out to the site's endpoints in turn or at random. The share `failing` failed."""
    rollups: _Rollups = defaultdict(lambda: [0, 0, 0])
    writing: list[Future[None]] = []
    with ThreadPoolExecutor(2) as pool:
        for rows in _history(site, count, failing, first_endpoint, in_turn, rollups):
            writing.append(pool.submit(_write_history, site, rows))
            if len(writing) > 2:
                writing.pop(0).result()
        for last in writing:
            last.result()
    _write_rollups(site, [_Total(*key, *totals) for key, totals in sorted(rollups.items())])
    site.settle()


def skip_foreign_keys(connection: Connection) -> None:
    """Until the commit. PostgreSQL would look up and lock a parent for each seeded row."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("SET LOCAL session_replication_role = replica")


def _history(
    site: Site, count: int, failing: float, first_endpoint: int, in_turn: bool, rollups: _Rollups
) -> Iterator[list[_History]]:
    """In chunks, each of which it adds to `rollups`."""
    chance = random.Random(0)
    start, step = to_micros(site.store.clock() - SPAN), SPAN // timedelta(microseconds=count)
    for first in range(0, count, _CHUNK):
        rows = []
        for number in range(first, min(first + _CHUNK, count)):
            turn = number if in_turn else chance.getrandbits(32)
            index, at = first_endpoint + turn % (len(site.endpoint_ids) - first_endpoint), start + number * step
            error, code = chance.choice(_FAILURES) if chance.random() < failing else (None, 200)
            duration = int(chance.lognormvariate(4.5, 0.6))
            about = (site.endpoint_ids[index], tenant(index), chance.choice(EVENT_TYPES), at)
            outcome = ("failed" if error else "succeeded", error, code, duration)
            rows.append(_History(f"{at:013x}{chance.getrandbits(76):019x}", *about, *outcome))

            kind = (error or "", code or 0, DURATION_BUCKETS_MS[bisect_left(DURATION_BUCKETS_MS, duration)])
            hour = at - at % _HOUR
            for scope in ((site.endpoint_ids[index], hour), (EVERY_ENDPOINT, hour), (EVERY_ENDPOINT, 0)):
                totals = rollups[scope + kind]
                totals[:] = totals[0] + 1, totals[1] + duration, at
        yield rows


def _write_history(site: Site, rows: list[_History]) -> None:
    with site.store.write() as tx:
        for statement in _INSERTS:
            tx.execute(statement, _ROW.bind(rows))


def _write_rollups(site: Site, values: list[_Total]) -> None:
    """Added to those of the attempts that a running worker has made."""
    rows = Rows("totals", _Total)
    with site.store.write() as tx:
        new = upsert(tx.dialect, Rollup).from_select(list(rows.columns), rows.select())
        sums = {name: getattr(Rollup, name) + new.excluded[name] for name in ("attempts", "total_ms")}
        adding = new.on_conflict_do_update(index_elements=list(Rollup.__table__.primary_key), set_=sums)
        tx.execute(adding, rows.bind(values))
