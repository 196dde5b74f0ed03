"""Which workers are alive."""

import os
import socket
from datetime import timedelta

from sqlalchemy import delete, select

from ...storage.models import Worker
from ...storage.sql import upsert
from ...storage.store import Transaction

HEARTBEAT = timedelta(seconds=5)
_SILENCE = HEARTBEAT * 4


def live_workers(tx: Transaction) -> list[Worker]:
    return list(tx.session.scalars(select(Worker).where(Worker.seen_at > tx.now - _SILENCE).order_by(Worker.id)))


def beat(tx: Transaction, worker_id: str, in_flight: int) -> None:
    state = {"seen_at": tx.now, "in_flight": in_flight}
    first = {"id": worker_id, "host": socket.gethostname(), "pid": os.getpid(), "started_at": tx.now, **state}
    tx.execute(upsert(tx.dialect, Worker).values(first).on_conflict_do_update(index_elements=["id"], set_=state))


def sign_off(tx: Transaction, worker_id: str) -> None:
    tx.execute(delete(Worker).where(Worker.id == worker_id))
