"""Runs long work a chunk at a time, so that no transaction lasts for a time that grows with a backlog.

Each piece of such work has a row in `chunked_jobs`, with its kind, its subject, a cursor and a token. A queue job does
one chunk and queues the next. The chunk commits together with the new cursor and a fresh token, so a crash loses one
chunk at most, and a job that is repeated or superseded changes nothing. The token is a lease: when it has not been
renewed for `requeue_after`, the sweep queues a copy of its job.
"""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from sqlalchemy import delete, select

from .db.jobs import Continue as Continue
from .db.jobs import Kind as Kind
from .db.models import ChunkedJob
from .db.sql import upsert
from .db.store import Store, Transaction
from .protocol.retry import requeue_delay
from .request_slots import sleep_without_slot
from .values.ids import new_token


@dataclass(frozen=True)
class Chunk:
    """What is to be done next, as found without holding a lock.

    `write` does it, and returns whether more is left. Without `write`, the work only moves on to `cursor`. After a
    write it rests for `wait` seconds and `rest` times as long as the write took, which leaves the database to others.
    """

    write: Callable[[Transaction], bool] | None
    cursor: str = ""
    rest: float = 0
    wait: float = 0


# Takes the store, the subject and the cursor. Returns None if nothing is left.
FindChunk = Callable[[Store, str, str], Chunk | None]
_Sleep = Callable[[float], object]


class _Superseded(Exception):
    """Rolls back a chunk whose job is no longer the newest."""


def start(tx: Transaction, kind: Kind, subject: str, cursor: str = "") -> None:
    """Have a worker go on with this work once `tx` commits. Any job that it had is superseded."""
    tx.jobs.append(_lease(tx, Continue(kind, subject, cursor=cursor)))


def start_and_wait(tx: Transaction, kind: Kind, subject: str, find: FindChunk, cursor: str = "") -> None:
    """The caller does the rest itself once `tx` commits. The sweep hands it to a worker if the caller dies."""
    job = _lease(tx, Continue(kind, subject, cursor=cursor))
    tx.follow_ups.append(lambda: run_to_the_end(tx.store, find, job))


def run_to_the_end(store: Store, find: FindChunk, job: Continue | None) -> None:
    """Does every chunk in this thread, whichever job is the newest."""
    while job:
        job = do_chunk(store, find, job, sleep_without_slot, least_rest=0.5)


def advance(store: Store, find: FindChunk, job: Continue, sleep: _Sleep = time.sleep) -> None:
    """The work of one queue job. One without a token begins the work, unless that is under way already."""
    with store.read() as tx:
        if not _is_newest(tx, job):
            return
    with contextlib.suppress(_Superseded):
        if following := do_chunk(store, find, job, sleep, only_if_newest=True):
            store.enqueue([following])


def requeue_late(tx: Transaction, *, late_or_not: bool = False) -> int:
    """Queue a copy of each job whose lease has run out, and return how many. The copy has the same token."""
    copies = []
    for row in tx.session.scalars(select(ChunkedJob).with_for_update(skip_locked=True)):
        # A change to a backlog holds its endpoint's deliveries, so it does not wait until its job is late.
        at_once = late_or_not or row.kind == Kind.CHANGE_BACKLOG
        if at_once or tx.now - row.dispatched_at > requeue_delay(tx.settings.requeue_after, row.requeue_count):
            row.requeue_count, row.dispatched_at = row.requeue_count + 1, tx.now
            copies.append(Continue(Kind(row.kind), row.subject, row.token, row.cursor))
    tx.jobs += copies
    return len(copies)


def do_chunk(
    store: Store,
    find: FindChunk,
    job: Continue,
    sleep: _Sleep = time.sleep,
    *,
    only_if_newest: bool = False,
    least_rest: float = 0,
) -> Continue | None:
    """Returns the job for the next chunk."""
    chunk = find(store, job.subject, job.cursor)
    if chunk and not chunk.write:
        return replace(job, cursor=chunk.cursor)
    if chunk is None and not job.token:
        return None
    with store.write() as tx:
        began = time.monotonic()
        # The chunk comes first, since everybody locks the subject of the work before the job's row.
        more = bool(chunk and chunk.write and chunk.write(tx))
        is_newest = _is_newest(tx, job, lock=True)
        if only_if_newest and not is_newest:
            raise _Superseded
        if not (chunk and more):
            # Without a chunk no lock was taken, so a newer job may stand for work that has only just begun.
            if chunk or is_newest:
                tx.execute(delete(ChunkedJob).where(ChunkedJob.kind == job.kind, ChunkedJob.subject == job.subject))
            return None
        following = _lease(tx, replace(job, cursor=chunk.cursor))
    # SQLite's one writer would otherwise be taken again before anybody else got it.
    sleep(chunk.wait + max(chunk.rest, least_rest) * (time.monotonic() - began))
    return following


def _is_newest(tx: Transaction, job: Continue, *, lock: bool = False) -> bool:
    query = select(ChunkedJob.token).where(ChunkedJob.kind == job.kind, ChunkedJob.subject == job.subject)
    return (tx.execute(query.with_for_update() if lock else query).scalar() or "") == job.token


def _lease(tx: Transaction, job: Continue) -> Continue:
    lease = {"cursor": job.cursor, "token": (token := new_token()), "requeue_count": 0, "dispatched_at": tx.now}
    row = upsert(tx.dialect, ChunkedJob).values(kind=job.kind, subject=job.subject, **lease)
    tx.execute(row.on_conflict_do_update(index_elements=["kind", "subject"], set_=lease))
    return replace(job, token=token)
