"""Which workers are alive."""

import os
import socket
from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import bindparam, delete, select

from ...storage.models import Worker
from ...storage.sql import upsert
from ...storage.store import Transaction

HEARTBEAT = timedelta(seconds=5)
_SILENCE = HEARTBEAT * 4
_OTHERS = select(Worker.backlogged).where(Worker.seen_at > bindparam("since"), Worker.id != bindparam("own"))


def live_workers(tx: Transaction) -> list[Worker]:
    return list(tx.session.scalars(select(Worker).where(Worker.seen_at > tx.now - _SILENCE).order_by(Worker.id)))


def backlogs_of_others(tx: Transaction, worker_id: str) -> list[list[str]]:
    """For each other live worker, the endpoints that it is behind with."""
    return [ids or [] for ids in tx.execute(_OTHERS, {"since": tx.now - _SILENCE, "own": worker_id}).scalars()]


def beat(tx: Transaction, worker_id: str, in_flight: int, backlogged: Sequence[str] = ()) -> None:
    state = {"seen_at": tx.now, "in_flight": in_flight, "backlogged": list(backlogged)}
    first = {"id": worker_id, "host": socket.gethostname(), "pid": os.getpid(), "started_at": tx.now, **state}
    tx.execute(upsert(tx.dialect, Worker).values(first).on_conflict_do_update(index_elements=["id"], set_=state))


def sign_off(tx: Transaction, worker_id: str) -> None:
    tx.execute(delete(Worker).where(Worker.id == worker_id))
