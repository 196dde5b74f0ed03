"""Runs long work as a chunked job, so that no transaction lasts for a time that grows with a backlog.

A chunked job commits a few hundred rows at a time. It has a row in `chunked_jobs`, with its kind, its subject, a cursor
and a dispatch token. One Huey job does one chunk and queues the next. Each chunk commits together with the new cursor
and a new dispatch token, so a crash loses at most one chunk, and a Huey job with an older token changes nothing. If the
token has not been renewed for `requeue_after`, the sweep requeues the Huey job.
"""

import contextlib
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

from sqlalchemy import delete, select

from .db.jobs import Continue as Continue
from .db.jobs import Kind as Kind
from .db.models import ChunkedJob
from .db.sql import upsert
from .db.store import Store, Transaction
from .protocol.retry import requeue_delay
from .request_slots import current_owner, sleep_without_slot
from .values.ids import new_token


@dataclass(frozen=True)
class Chunk:
    """The next step of a chunked job, which was worked out without holding a lock.

    `write` makes the change and returns whether more work is left. If `write` is None, the job only moves on to
    `cursor`. After a write, the job sleeps for `wait` seconds plus `rest` times as long as the write took, which leaves
    the database to others.
    """

    write: Callable[[Transaction], bool] | None
    cursor: str = ""
    rest: float = 0
    wait: float = 0


# A function that takes the store, the subject and the cursor, and returns the next chunk or None if no work is left.
FindChunk = Callable[[Store, str, str], Chunk | None]
_Sleep = Callable[[float], object]

_running_for: list[Hashable] = []  # the owner of each request in this process that is inside `run_to_the_end`


class _Superseded(Exception):
    """Rolls back a chunk whose dispatch token has been replaced meanwhile."""


def start(tx: Transaction, kind: Kind, subject: str, cursor: str = "") -> None:
    """Have a worker run the chunked job once `tx` commits. This supersedes any job of the same kind and subject."""
    tx.jobs.append(_renew_token(tx, Continue(kind, subject, cursor=cursor)))


def start_and_wait(tx: Transaction, kind: Kind, subject: str, find: FindChunk, cursor: str = "") -> None:
    """Run the chunked job in this thread once `tx` commits. If this process dies, the sweep hands it to a worker."""
    job = _renew_token(tx, Continue(kind, subject, cursor=cursor))
    tx.follow_ups.append(lambda: run_to_the_end(tx.store, find, job))


def run_to_the_end(store: Store, find: FindChunk, job: Continue | None) -> None:
    """Do every chunk in this thread, even if the job's dispatch token is replaced meanwhile.

    The more jobs a tenant runs at once, the longer each rests. Otherwise they would fill each other's pauses, and
    together keep SQLite's write lock from everybody else.
    """
    _running_for.append(owner := current_owner())
    try:
        while job:
            others = _running_for.count(owner) - 1
            job = do_chunk(store, find, job, sleep_without_slot, least_rest=0.5 + 3 * others)
    finally:
        _running_for.remove(owner)


def advance(store: Store, find: FindChunk, job: Continue, sleep: _Sleep = time.sleep) -> None:
    """Do one chunk and queue the next. A `job` without a dispatch token starts the work, unless it is under way."""
    with store.read() as tx:
        if not _is_newest(tx, job):
            return
    with contextlib.suppress(_Superseded):
        if following := do_chunk(store, find, job, sleep, only_if_newest=True):
            store.enqueue([following])


def requeue_late(tx: Transaction, *, late_or_not: bool = False) -> int:
    """Requeue each job whose dispatch token has not been renewed in time, with the same token. Return how many."""
    requeued = []
    for row in tx.session.scalars(select(ChunkedJob).with_for_update(skip_locked=True)):
        # A change to a backlog holds up its endpoint's deliveries, so it is requeued even before it is late.
        at_once = late_or_not or row.kind == Kind.CHANGE_BACKLOG
        if at_once or tx.now - row.dispatched_at > requeue_delay(tx.settings.requeue_after, row.requeue_count):
            row.requeue_count, row.dispatched_at = row.requeue_count + 1, tx.now
            requeued.append(Continue(Kind(row.kind), row.subject, row.token, row.cursor))
    tx.jobs += requeued
    return len(requeued)


def do_chunk(
    store: Store,
    find: FindChunk,
    job: Continue,
    sleep: _Sleep = time.sleep,
    *,
    only_if_newest: bool = False,
    least_rest: float = 0,
) -> Continue | None:
    """Do one chunk, and return the job for the next chunk, or None if the work is finished."""
    chunk = find(store, job.subject, job.cursor)
    if chunk and not chunk.write:
        return replace(job, cursor=chunk.cursor)
    if chunk is None and not job.token:
        return None
    with store.write() as tx:
        began = time.monotonic()
        # The chunk comes first, because every transaction locks the job's subject before the job's row.
        more = bool(chunk and chunk.write and chunk.write(tx))
        is_newest = _is_newest(tx, job, lock=True)
        if only_if_newest and not is_newest:
            raise _Superseded
        if not (chunk and more):
            # Without a chunk the subject was not locked, so a newer token may belong to work that has just begun.
            if chunk or is_newest:
                tx.execute(delete(ChunkedJob).where(ChunkedJob.kind == job.kind, ChunkedJob.subject == job.subject))
            return None
        following = _renew_token(tx, replace(job, cursor=chunk.cursor))
    # Without a pause, this job would take SQLite's write lock again before anybody else got it.
    sleep(chunk.wait + max(chunk.rest, least_rest) * (time.monotonic() - began))
    return following


def _is_newest(tx: Transaction, job: Continue, *, lock: bool = False) -> bool:
    query = select(ChunkedJob.token).where(ChunkedJob.kind == job.kind, ChunkedJob.subject == job.subject)
    return (tx.execute(query.with_for_update() if lock else query).scalar() or "") == job.token


def _renew_token(tx: Transaction, job: Continue) -> Continue:
    """Store the job's cursor under a new dispatch token, and return the job with that token."""
    values = {"cursor": job.cursor, "token": (token := new_token()), "requeue_count": 0, "dispatched_at": tx.now}
    row = upsert(tx.dialect, ChunkedJob).values(kind=job.kind, subject=job.subject, **values)
    tx.execute(row.on_conflict_do_update(index_elements=["kind", "subject"], set_=values))
    return replace(job, token=token)
