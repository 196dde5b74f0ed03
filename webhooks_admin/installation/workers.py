"""Which processes are alive, and whether they act on the installation's settings."""

import os
import socket
from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from sqlalchemy import delete, select

from ..db.models import Erasure, Installation, WebProcess, Worker
from ..db.pipeline import Reply, Statement
from ..db.shared_settings import read_shared_settings
from ..db.sql import upsert
from ..db.store import Transaction
from ..settings.profiles import Difference, Profile, differences, profile_of, profile_of_texts
from ..values.statuses import ErasureStage

HEARTBEAT = timedelta(seconds=5)
SILENCE = HEARTBEAT * 4  # after which a process counts as dead


class Forgettable(NamedTuple):
    erasure_id: str
    tenant: str


_TO_FORGET = Statement(
    select(Erasure.id, Erasure.tenant).where(
        (Erasure.stage == ErasureStage.REMOVING) | (Erasure.stage == ErasureStage.CONFIRMING)
    ),
    Forgettable,
)


class Fleet(NamedTuple):
    alive: list[Worker]
    # The workers and the later web processes that act on other values than the installation's.
    differing: dict[Worker | WebProcess, list[Difference]]
    command: str  # that starts a worker beside the longest-running web process


def read_fleet(tx: Transaction) -> Fleet:
    alive, texts = live_workers(tx), read_shared_settings(tx.connection, tx.vault).texts
    profiles: dict[Worker | WebProcess, Profile] = {worker: worker.profile or {} for worker in alive}
    for web in live_web_processes(tx):
        profiles[web] = profile_of_texts({**texts, **tx.vault.unseal_settings(web.sealed_settings)})
    installation = profile_of_texts(texts)
    differing = {process: found for process, own in profiles.items() if (found := differences(own, installation))}
    return Fleet(alive, differing, stored_worker_command(tx))


def live_workers(tx: Transaction) -> list[Worker]:
    return list(tx.session.scalars(select(Worker).where(Worker.seen_at > tx.now - SILENCE).order_by(Worker.id)))


def live_web_processes(tx: Transaction) -> list[WebProcess]:
    """The longest-running first."""
    alive = select(WebProcess).where(WebProcess.seen_at > tx.now - SILENCE)
    return list(tx.session.scalars(alive.order_by(WebProcess.started_at, WebProcess.id)))


def stored_worker_command(tx: Transaction) -> str:
    """Empty before any web process has started."""
    return tx.execute(select(Installation.worker_command)).scalar() or ""


def beat(
    tx: Transaction,
    worker_id: str,
    in_flight: int,
    *,
    forgotten: Sequence[str] = (),
) -> None:
    state = {"seen_at": tx.now, "in_flight": in_flight, "forgotten": list(forgotten)}
    who = {"id": worker_id, "host": socket.gethostname(), "pid": os.getpid(), "profile": profile_of(tx.settings)}
    first = upsert(tx.dialect, Worker).values({**who, "started_at": tx.now, **state})
    tx.execute(first.on_conflict_do_update(index_elements=["id"], set_=state))


def to_forget(tx: Transaction) -> Reply[Forgettable]:
    """The tenants for which no more attempts are made, so that nothing of them is cached again."""
    return tx.send(_TO_FORGET, {})


def have_all_forgotten(tx: Transaction, erasure_id: str) -> bool:
    return all(erasure_id in (worker.forgotten or ()) for worker in live_workers(tx))


def sign_off(tx: Transaction, worker_id: str) -> None:
    tx.execute(delete(Worker).where(Worker.id == worker_id))
