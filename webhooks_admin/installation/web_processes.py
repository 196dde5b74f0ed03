"""Records the heartbeats of the running web processes, and derives the installation's shared settings from theirs."""

import os
from dataclasses import dataclass, field
from datetime import datetime

from sqlalchemy import delete, select, update

from ..db.models import Installation, WebProcess
from ..db.shared_settings import read_shared_settings
from ..db.sql import upsert
from ..db.store import Transaction
from ..errors import Misconfigured
from ..settings.sharing import Texts, settle
from .workers import HEARTBEAT, SILENCE


@dataclass(frozen=True)
class Identity:
    """The facts that a web process records about itself. Its forked child processes use the same identity.

    `offer` holds the shared settings that the process was started with.
    """

    id: str
    host: str
    pid: int
    started_at: datetime
    offer: Texts = field(repr=False)
    worker_command: str


def sign_on(tx: Transaction, own: Identity) -> None:
    """Register a starting web process, and remove the rows of web processes on this host that have ended.

    The settings of a restarted process thus apply at once, without waiting for a killed process's heartbeat to expire.
    """
    _lock(tx)
    neighbours = tx.execute(select(WebProcess.id, WebProcess.pid).where(WebProcess.host == own.host))
    ended = [row.id for row in neighbours if row.pid == own.pid or not _is_running(row.pid)]
    tx.execute(delete(WebProcess).where(WebProcess.id.in_(ended)))
    beat(tx, own)


def is_heartbeat_due(tx: Transaction, own: Identity) -> bool:
    seen_at = _seen_at(tx, own)
    return seen_at is None or abs(tx.now - seen_at) >= HEARTBEAT


def beat(tx: Transaction, own: Identity) -> None:
    """Record this web process's heartbeat, remove dead web processes and update the installation's settings."""
    _lock(tx)
    _delete_dead_processes(tx, own)
    row = {"id": own.id, "host": own.host, "pid": own.pid, "started_at": own.started_at, "seen_at": tx.now}
    row |= {"sealed_settings": tx.vault.seal_settings(own.offer), "worker_command": own.worker_command}
    first = upsert(tx.dialect, WebProcess).values(row)
    tx.execute(first.on_conflict_do_update(index_elements=["id"], set_={"seen_at": tx.now}))
    _update_shared_settings(tx)


def sign_off(tx: Transaction, own: Identity) -> None:
    """Remove a web process that is shutting down, and update the installation's settings from those that remain."""
    _lock(tx)
    _delete_dead_processes(tx, own)
    tx.execute(delete(WebProcess).where(WebProcess.id == own.id))
    _update_shared_settings(tx)


def _lock(tx: Transaction) -> None:
    tx.execute(select(Installation.id).with_for_update())


def _seen_at(tx: Transaction, own: Identity) -> datetime | None:
    return tx.execute(select(WebProcess.seen_at).where(WebProcess.id == own.id)).scalar()


def _delete_dead_processes(tx: Transaction, own: Identity) -> None:
    # Silence is measured up to this process's previous heartbeat and not up to now. After a database outage every
    # heartbeat is old, and the first process to reconnect must not conclude that the others are dead.
    tx.execute(delete(WebProcess).where(WebProcess.seen_at <= (_seen_at(tx, own) or tx.now) - SILENCE))


def _update_shared_settings(tx: Transaction) -> None:
    """Store the installation's settings as derived from the running web processes. With none running, keep them."""
    columns = select(WebProcess.sealed_settings, WebProcess.worker_command)
    running = tx.execute(columns.order_by(WebProcess.started_at, WebProcess.id)).all()
    if not running:
        return
    before = read_shared_settings(tx.connection, tx.vault)
    texts = settle(before.texts, [tx.vault.unseal_settings(row.sealed_settings) for row in running])
    if (proxy := (before.earlier_profile or {}).get("proxy_url", "none")) != "none" and "proxy_url" not in texts:
        raise Misconfigured(
            f"Before the upgrade, requests went through the proxy {proxy}. "
            "Set proxy_url to its URL, or to none to do without it."
        )
    tx.execute(
        update(Installation).values(
            sealed_settings=tx.vault.seal_settings(texts), worker_command=running[0].worker_command, web_profile=None
        )
    )


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)  # signal 0 only checks that the process exists
    except ProcessLookupError:
        return False
    except PermissionError:  # the process exists and belongs to another user
        pass
    return True
