"""Plays the worker for erasures, and searches a whole database for what they may have left."""

import contextlib
from uuid import UUID

import sqlalchemy as sa
from cryptography.exceptions import InvalidTag
from isal import isal_zlib

from webhooks_admin import chunked
from webhooks_admin.db.jobs import Continue, Kind
from webhooks_admin.db.models import Erasure
from webhooks_admin.retention import tenant_erasure


def start_erasing(store, tenant):
    with store.write() as tx:
        return tenant_erasure.start(tx, tenant).id


def stage_of(store, erasure_id):
    """None once it has ended."""
    with store.read() as tx:
        return tx.execute(sa.select(Erasure.stage).where(Erasure.id == erasure_id)).scalar()


def step(store, erasure_id, sleep=None):
    """Whether there is more to do. Its rests pass on the test's clock, and the erasure's queued job is dropped."""
    following = chunked.do_chunk(
        store, tenant_erasure.find_chunk, Continue(Kind.ERASE, erasure_id), sleep or store.clock.advance
    )
    store.jobs[:] = [job for job in store.jobs if getattr(job, "kind", None) != Kind.ERASE]
    return following is not None


def step_until(store, erasure_id, stage=None):
    for _ in range(500):
        if stage_of(store, erasure_id) == stage:
            return
        step(store, erasure_id)
    raise AssertionError(f"It is still {stage_of(store, erasure_id)}.")


def stays(store, erasure_id):
    """The stage that it is in after three seconds' worth of steps."""
    for _ in range(15):
        step(store, erasure_id)
    return stage_of(store, erasure_id)


def erase(store, tenant):
    step_until(store, start_erasing(store, tenant))


def every_row(store):
    """As text, by table. The tables and columns are those that the database itself lists, not those of the models."""
    with store.read() as tx:
        return {
            table: [
                " | ".join(_as_text(store.vault, value) for value in row)
                for row in tx.execute(sa.text(f'SELECT * FROM "{table}"'))
            ]
            for table in sa.inspect(tx.connection).get_table_names()
        }


def traces(store, *texts):
    """By table, the rows that hold any of the texts."""
    found = {table: [row for row in rows if any(t in row for t in texts)] for table, rows in every_row(store).items()}
    return {table: rows for table, rows in found.items() if rows}


def _as_text(vault, value):
    """What is encrypted is opened, and an id that is stored without its prefix is given each that it could have."""
    if isinstance(value, UUID):
        return " ".join(f"{prefix}_{value.hex}" for prefix in ("ep", "msg", "dlv", "att"))
    if not isinstance(value, bytes):
        return str(value)
    for decrypt in (vault.decrypt_payload, vault.decrypt):
        with contextlib.suppress(InvalidTag, ValueError, isal_zlib.error):
            return decrypt(value).decode("latin-1")
    return value.decode("latin-1")
