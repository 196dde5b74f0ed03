"""The catalogue of event types. A type is added when it is first published, unless `strict_event_types` is on.

A type is "described" if it has a description. Only described types are meant to be shown to all customers.
"""

from codecs import BOM_UTF8
from collections.abc import Iterable
from dataclasses import dataclass

from sqlalchemy import Select, delete, select

from ..access import audit
from ..db.models import EventType, Message
from ..db.paging import PAGE_SIZE, Alphabetical, NewestName, Page, fetch_page
from ..db.sql import Keys, upsert
from ..db.store import Store, Transaction
from ..errors import Invalid, NotFound, quoted
from ..settings import Settings
from ..values.names import clean_name, clean_text, is_name
from ..values.payloads import check_payload
from .schema_check import check_against_schema
from .schemas import check_schema

MAX_DESCRIPTION = 2000
# No index lists a tenant's event types, so they are collected from this many of its latest messages.
OWN_MESSAGES = 10_000

_NAMES = Keys("names")
_SCHEMAS = select(EventType.name, EventType.schema).where(_NAMES.contains(EventType.name))


@dataclass(frozen=True)
class CheckedEventType:
    """A catalogue entry that has been validated and can be saved with `put_event_type`."""

    name: str
    description: str
    example: bytes | None
    schema: bytes | None


def schemas_of(store: Store, names: Iterable[str]) -> dict[str, bytes | None]:
    """Map each of these names that is in the catalogue to its JSON Schema, or to None if it has no schema."""
    cache = store.cache.at(store.clock())
    wanted = set(names)
    if unknown := {name for name in wanted if ("schema", name) not in cache}:
        with store.read() as tx:
            for name, schema in tx.execute(_SCHEMAS, _NAMES.of(unknown)).all():
                cache["schema", name] = schema
    return {name: cache["schema", name] for name in wanted if ("schema", name) in cache}


def unknown_type(name: str) -> Invalid:
    hint = f"strict_event_types is on, so add it first with PUT /api/v1/event-types/{name}."
    return Invalid("event_type", f"{quoted(name, 128)} is not in the catalogue.", hint=hint)


def register(tx: Transaction, names: Iterable[str]) -> None:
    """Add these names to the catalogue, skipping any that are already there."""
    # The names are sorted so that concurrent batches lock them in the same order and cannot deadlock.
    if rows := [{"name": name, "created_at": tx.now} for name in sorted(set(names))]:
        tx.execute(upsert(tx.dialect, EventType).on_conflict_do_nothing(), rows)


def page_of_event_types(
    tx: Transaction, cursor: str | None = None, limit: int = PAGE_SIZE, *, tenant: str | None = None
) -> Page[EventType]:
    return fetch_page(tx, _seen_by(tenant), NewestName(EventType.name), cursor, limit)


def find_event_types(
    tx: Transaction, text: str = "", after: str = "", *, described: bool = False, limit: int = PAGE_SIZE
) -> Page[EventType]:
    query = select(EventType).where(EventType.name.icontains(text, autoescape=True))
    if described:
        query = query.where(EventType.description != "")
    return fetch_page(tx, query, Alphabetical(EventType.name), after, limit)


def find_event_type(tx: Transaction, name: str, *, tenant: str | None = None, lock: bool = False) -> EventType:
    name = name.strip()
    query = _seen_by(tenant).where(EventType.name == name).execution_options(populate_existing=True)
    if is_name(name) and (event_type := tx.session.scalar(query.with_for_update() if lock else query)):
        return event_type
    raise NotFound(f"There is no event type {quoted(name)}.")


def example_of(tx: Transaction, name: str, *, only_described: bool = False) -> bytes | None:
    query = select(EventType.example).where(EventType.name == name)
    return tx.execute(query.where(EventType.description != "") if only_described else query).scalar()


def check_event_type(
    settings: Settings, name: str, description: str = "", example: bytes | None = None, schema: bytes | None = None
) -> CheckedEventType:
    """Validate a catalogue entry. This can be slow, so call it before opening a transaction.

    `example` and `schema` are JSON documents. A blank document or `null` means that the entry has none.
    """
    name = clean_name(name, "name")
    description = clean_text(description, "description", MAX_DESCRIPTION)
    example = clean_document(example, "example", settings)
    if schema := clean_document(schema, "schema", settings):
        check_schema(schema)
        if example:
            check_against_schema(example, schema, name, "example")
    return CheckedEventType(name, description, example, schema)


def put_event_type(tx: Transaction, checked: CheckedEventType) -> EventType:
    """Create the catalogue entry, or replace the existing entry with the same name."""
    details = {"description": checked.description, "example": checked.example, "schema": checked.schema}
    entry = upsert(tx.dialect, EventType).values(name=checked.name, created_at=tx.now, **details)
    tx.execute(entry.on_conflict_do_update(index_elements=["name"], set_=details))
    tx.store.cache.forget()
    audit.record(tx, "event_type.saved", f"{checked.name} ({'with a' if checked.schema else 'no'} schema)")
    return find_event_type(tx, checked.name)


def delete_event_type(tx: Transaction, name: str) -> None:
    """Remove an event type. Publishing it adds it again without a schema, or is refused under `strict_event_types`."""
    name = find_event_type(tx, name).name
    tx.execute(delete(EventType).where(EventType.name == name))
    tx.store.cache.forget()
    audit.record(tx, "event_type.deleted", name)


def clean_document(given: bytes | None, field: str, settings: Settings) -> bytes | None:
    """Validate an example or a schema as JSON and trim it. Return None if it is blank or `null`."""
    document = (given or b"").removeprefix(BOM_UTF8).strip()
    if document in (b"", b"null"):
        return None
    check_payload(document, settings.max_payload_bytes, field)
    return document


def _seen_by(tenant: str | None) -> Select[EventType]:
    """Return a query for the event types that a tenant may see, or for all types if `tenant` is None.

    A tenant sees the described types and the types of its own latest messages. Any other type is hidden, because its
    name may reveal something about another tenant.
    """
    if tenant is None:
        return select(EventType)
    own = select(Message.event_type).where(Message.tenant == tenant).order_by(Message.id.desc()).limit(OWN_MESSAGES)
    return select(EventType).where((EventType.description != "") | EventType.name.in_(own))
