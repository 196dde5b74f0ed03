"""The catalogue of event types, which register themselves on first use unless `strict_event_types` is set."""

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
OWN_MESSAGES = 10_000  # no index finds a tenant's types, so only so many of its messages are looked at

_NAMES = Keys("names")
_SCHEMAS = select(EventType.name, EventType.schema).where(_NAMES.contains(EventType.name))


@dataclass(frozen=True)
class CheckedEventType:
    """An entry that is fit to be saved."""

    name: str
    description: str
    example: bytes | None
    schema: bytes | None


def schemas_of(store: Store, names: Iterable[str]) -> dict[str, bytes | None]:
    """The JSON Schema, or None, of each type that is registered."""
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
    # In order, so that racing batches wait for each other and do not deadlock.
    if rows := [{"name": name, "created_at": tx.now} for name in sorted(set(names))]:
        tx.execute(upsert(tx.dialect, EventType).on_conflict_do_nothing(), rows)


def list_event_types(tx: Transaction) -> list[EventType]:
    return list(tx.session.scalars(select(EventType).order_by(EventType.name)))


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
    """Call it before the transaction. `example` and `schema` are JSON; blank or `null` means none."""
    name = clean_name(name, "name")
    description = clean_text(description, "description", MAX_DESCRIPTION)
    example = clean_document(example, "example", settings)
    if schema := clean_document(schema, "schema", settings):
        check_schema(schema)
        if example:
            check_against_schema(example, schema, name, "example")
    return CheckedEventType(name, description, example, schema)


def put_event_type(tx: Transaction, checked: CheckedEventType) -> EventType:
    """Creates or replaces the entry."""
    details = {"description": checked.description, "example": checked.example, "schema": checked.schema}
    entry = upsert(tx.dialect, EventType).values(name=checked.name, created_at=tx.now, **details)
    tx.execute(entry.on_conflict_do_update(index_elements=["name"], set_=details))
    tx.store.cache.forget()
    audit.record(tx, "event_type.saved", f"{checked.name} ({'with a' if checked.schema else 'no'} schema)")
    return find_event_type(tx, checked.name)


def save_event_type(
    tx: Transaction, name: str, description: str = "", example: bytes | None = None, schema: bytes | None = None
) -> EventType:
    """Both steps in one, for a caller whose transaction holds nobody up."""
    return put_event_type(tx, check_event_type(tx.settings, name, description, example, schema))


def delete_event_type(tx: Transaction, name: str) -> None:
    """Its next publish registers it again, without a schema, or is refused under `strict_event_types`."""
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


def _seen_by(tenant: str | None) -> Select[EventType]:
    """A tenant sees the described types, and those of its own latest messages. The others may be another tenant's."""
    if tenant is None:
        return select(EventType)
    own = select(Message.event_type).where(Message.tenant == tenant).order_by(Message.id.desc()).limit(OWN_MESSAGES)
    return select(EventType).where((EventType.description != "") | EventType.name.in_(own))
