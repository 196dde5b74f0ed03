"""The catalogue of event types, which register themselves on first use."""

from codecs import BOM_UTF8
from collections.abc import Iterable

from sqlalchemy import delete, select

from ...errors import NotFound, quoted
from ...rules.names import clean_name, clean_text, is_name
from ...rules.payloads import check_payload
from ...rules.schemas import check_against_schema, check_schema
from ...settings import Settings
from ...storage.models import EventType
from ...storage.sql import Keys, upsert
from ...storage.store import Transaction
from ..access import audit
from ..paging import PAGE_SIZE, Alphabetical, NewestName, Page, fetch_page

MAX_DESCRIPTION = 2000

_NAMES = Keys("names")
_SCHEMAS = select(EventType.name, EventType.schema).where(_NAMES.contains(EventType.name))


def register(tx: Transaction, names: Iterable[str]) -> dict[str, bytes | None]:
    """Each type's JSON Schema, if it has one."""
    cache = tx.store.cache.at(tx.now)
    wanted = set(names)
    if unknown := {name for name in wanted if ("schema", name) not in cache}:
        for name, schema in tx.execute(_SCHEMAS, _NAMES.of(unknown)).all():
            cache["schema", name] = schema
            unknown.remove(name)
    if unknown:
        # In order, so that racing batches wait for each other and do not deadlock.
        rows = [{"name": name, "created_at": tx.now} for name in sorted(unknown)]
        tx.execute(upsert(tx.dialect, EventType).on_conflict_do_nothing(), rows)
    return {name: cache.get(("schema", name)) for name in wanted}


def list_event_types(tx: Transaction) -> list[EventType]:
    return list(tx.session.scalars(select(EventType).order_by(EventType.name)))


def page_of_event_types(tx: Transaction, cursor: str | None = None, limit: int = PAGE_SIZE) -> Page[EventType]:
    return fetch_page(tx, select(EventType), NewestName(EventType.name), cursor, limit)


def find_event_types(
    tx: Transaction, text: str = "", after: str = "", *, described: bool = False, limit: int = PAGE_SIZE
) -> Page[EventType]:
    query = select(EventType).where(EventType.name.icontains(text, autoescape=True))
    if described:
        query = query.where(EventType.description != "")
    return fetch_page(tx, query, Alphabetical(EventType.name), after, limit)


def find_event_type(tx: Transaction, name: str) -> EventType:
    name = name.strip()
    if is_name(name) and (event_type := tx.session.get(EventType, name, populate_existing=True)):
        return event_type
    raise NotFound(f"There is no event type {quoted(name)}.")


def example_of(tx: Transaction, name: str) -> bytes | None:
    return tx.execute(select(EventType.example).where(EventType.name == name)).scalar()


def save_event_type(
    tx: Transaction, name: str, description: str = "", example: bytes | None = None, schema: bytes | None = None
) -> EventType:
    """Creates or replaces the entry. `example` and `schema` are JSON; blank or `null` means none."""
    name = clean_name(name, "name")
    description = clean_text(description, "description", MAX_DESCRIPTION)
    example = clean_document(example, "example", tx.settings)
    if schema := clean_document(schema, "schema", tx.settings):
        check_schema(schema)
        if example:
            check_against_schema(example, schema, name, "example")
    details = {"description": description, "example": example, "schema": schema}
    entry = upsert(tx.dialect, EventType).values(name=name, created_at=tx.now, **details)
    tx.execute(entry.on_conflict_do_update(index_elements=["name"], set_=details))
    tx.store.cache.forget()
    audit.record(tx, "event_type.saved", f"{name} ({'with a' if schema else 'no'} schema)")
    return find_event_type(tx, name)


def delete_event_type(tx: Transaction, name: str) -> None:
    """Its next publish registers it again, without a schema."""
    name = find_event_type(tx, name).name
    tx.execute(delete(EventType).where(EventType.name == name))
    tx.store.cache.forget()
    audit.record(tx, "event_type.deleted", name)


def clean_document(given: bytes | None, field: str, settings: Settings) -> bytes | None:
    document = (given or b"").removeprefix(BOM_UTF8).strip()
    if document in (b"", b"null"):
        return None
    check_payload(document, settings.max_payload_bytes, field)
    return document
