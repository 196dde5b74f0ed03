"""Records workers' heartbeats, and reports which processes are alive and which differ from the shared settings."""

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
SILENCE = HEARTBEAT * 4  # a process without a heartbeat for this long counts as dead


class Forgettable(NamedTuple):
    """A tenant that is being erased, and whose cached data every worker must drop."""

    erasure_id: str
    tenant: str


_TO_FORGET = Statement(
    select(Erasure.id, Erasure.tenant).where(
        (Erasure.stage == ErasureStage.REMOVING) | (Erasure.stage == ErasureStage.CONFIRMING)
    ),
    Forgettable,
)


class Fleet(NamedTuple):
    """The live workers, the processes whose settings differ from the installation's, and how to start a worker."""

    alive: list[Worker]
    # The workers and web processes whose settings differ from the installation's, each with its differences.
    differing: dict[Worker | WebProcess, list[Difference]]
    command: str  # the shell command that starts a worker with the longest-running web process's settings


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
    """Return the web processes that have a recent heartbeat, with the longest-running process first."""
    alive = select(WebProcess).where(WebProcess.seen_at > tx.now - SILENCE)
    return list(tx.session.scalars(alive.order_by(WebProcess.started_at, WebProcess.id)))


def stored_worker_command(tx: Transaction) -> str:
    """Return the shell command that starts a worker, or an empty string if no web process has started yet."""
    return tx.execute(select(Installation.worker_command)).scalar() or ""


def beat(
    tx: Transaction,
    worker_id: str,
    in_flight: int,
    *,
    forgotten: Sequence[str] = (),
) -> None:
    """Record a worker's heartbeat.

    `forgotten` lists the erasures for whose tenants the worker has dropped its cached data.
    """
    state = {"seen_at": tx.now, "in_flight": in_flight, "forgotten": list(forgotten)}
    who = {"id": worker_id, "host": socket.gethostname(), "pid": os.getpid(), "profile": profile_of(tx.settings)}
    first = upsert(tx.dialect, Worker).values({**who, "started_at": tx.now, **state})
    tx.execute(first.on_conflict_do_update(index_elements=["id"], set_=state))


def tenants_to_drop_from_caches(tx: Transaction) -> Reply[Forgettable]:
    """Query the tenants being erased whose cached data a worker should drop.

    A tenant is included only once its attempts have ended, so that no attempt can fill the caches again.
    """
    return tx.send(_TO_FORGET, {})


def have_all_forgotten(tx: Transaction, erasure_id: str) -> bool:
    """Return whether every live worker has reported that it dropped its cached data for this erasure's tenant."""
    return all(erasure_id in (worker.forgotten or ()) for worker in live_workers(tx))


def sign_off(tx: Transaction, worker_id: str) -> None:
    tx.execute(delete(Worker).where(Worker.id == worker_id))
