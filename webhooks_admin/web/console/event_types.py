"""The catalogue of event types. A name goes in the query, since one such as `..` cannot stand in a path."""

from pyramid.response import Response

from ...errors import Invalid, NotFound, quoted
from ...services.publishing import catalogue
from ...storage.models import EventType
from ...storage.store import Transaction
from .forms import Form, Values, lines, text
from .routing import Pages
from .search import name_cursor, search_text
from .visit import Visit

pages = Pages()

MOST_OFFERED = 200


@pages.show("event_types", "/event-types", portal=True)
def list_event_types(visit: Visit) -> Response:
    with visit.read() as tx:
        page = catalogue.find_event_types(tx, search_text(visit), name_cursor(visit), described=visit.portal)
    return visit.render("event_types", page=page)


@pages.show("event_type", "/event-types/show", portal=True)
def show(visit: Visit) -> Response:
    with visit.read() as tx:
        event_type = visible(visit, tx, visit.query("name"))
    if event_type is None:
        raise NotFound(f"There is no event type {quoted(visit.query('name'))}.")
    return visit.render("event_type", event_type=event_type)


@pages.form("event_type_edit", "/event-types/edit")
def edit(visit: Visit) -> Response:
    with visit.read() as tx:
        known = catalogue.find_event_type(tx, visit.query("name")) if visit.query("name") else None
    form = Form(
        *([] if known else [text("name", "Name", required=True, placeholder="invoice.paid")]),
        lines("description", "Description", "Customers see a type in their portal once it has a description."),
        lines("example", "Example", "JSON. Test messages of this type send it.", rows="8", spellcheck="false"),
        lines("schema", "JSON Schema", "Publishing refuses a payload that breaks it.", rows="10", spellcheck="false"),
        values=_typed(known) if known else None,
    )

    def save(values: Values) -> Response:
        documents = values["example"].encode(), values["schema"].encode()
        with visit.write() as tx:
            if not known and visible(visit, tx, values["name"]):
                raise Invalid("name", f"{quoted(values['name'])} is in the catalogue already; edit it there.")
            name = known.name if known else values["name"]
            saved = catalogue.save_event_type(tx, name, values["description"], *documents)
        return visit.redirect(visit.url("event_type", name=saved.name), "The event type is saved.")

    title = f"Edit {known.name}" if known else "Add an event type"
    return form.submit(visit, save) or form.render_page(visit, title, "", "Save event type", visit.url("event_types"))


@pages.form("event_type_delete", "/event-types/delete")
def delete(visit: Visit) -> Response:
    with visit.read() as tx:
        name = catalogue.find_event_type(tx, visit.query("name")).name
    if not visit.posted:
        consequence = "Its description, example and schema are lost. Publishing it again brings back the bare name."
        return visit.confirm(f"Delete {name}?", consequence, "Delete event type", visit.url("event_type", name=name))
    with visit.write() as tx:
        catalogue.delete_event_type(tx, name)
    return visit.redirect(visit.url("event_types"), f"{name} was deleted.")


def offered(visit: Visit, tx: Transaction) -> list[EventType]:
    """For a form. A type that only registered itself may be another tenant's, so customers get the described ones."""
    return catalogue.find_event_types(tx, described=visit.portal, limit=MOST_OFFERED).items


def visible(visit: Visit, tx: Transaction, name: str) -> EventType | None:
    try:
        event_type = catalogue.find_event_type(tx, name)
    except NotFound:
        return None
    return event_type if event_type.description or not visit.portal else None


def _typed(event_type: EventType) -> Values:
    documents = {"example": event_type.example, "schema": event_type.schema}
    return {"description": event_type.description, **{name: (raw or b"").decode() for name, raw in documents.items()}}
