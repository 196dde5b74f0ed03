"""The catalogue of event types, which register themselves on first use."""

from collections.abc import Iterable

from sqlalchemy import select

from ..storage.models import EventType
from ..storage.sql import Keys, upsert
from ..storage.store import Transaction

_NAMES = Keys("names")
_SCHEMAS = select(EventType.name, EventType.schema).where(_NAMES.hold(EventType.name))


def register(tx: Transaction, names: Iterable[str]) -> dict[str, bytes | None]:
    """Each type's JSON Schema, if it has one."""
    recent = tx.store.recent.at(tx.now)
    wanted = set(names)
    if unknown := {name for name in wanted if ("schema", name) not in recent}:
        for name, schema in tx.execute(_SCHEMAS, _NAMES.of(unknown)).all():
            recent["schema", name] = schema
            unknown.remove(name)
    if unknown:
        # In order, so that racing batches wait for each other and do not deadlock.
        rows = [{"name": name, "created_at": tx.now} for name in sorted(unknown)]
        tx.execute(upsert(tx.dialect, EventType).on_conflict_do_nothing(), rows)
    return {name: recent.get(("schema", name)) for name in wanted}


def list_event_types(tx: Transaction) -> list[EventType]:
    return list(tx.session.scalars(select(EventType).order_by(EventType.name)))
