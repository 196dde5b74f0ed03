"""The pages that add, edit and delete an event type."""

from functools import partial

from pyramid.response import Response
from pyramid.view import view_config

from ....db.models import EventType
from ....db.store import Transaction
from ....errors import Invalid, quoted
from ....event_types import catalogue
from ....event_types.schemas import check_schema
from ....values.names import clean_name, clean_text
from ...request import Request
from ..forms import EditForm, Form, Schema, Stored, Values, nodes
from ..layout.answers import Answer, Context, question, redirect
from .visibility import visible_type


def _check_new_name(node: nodes.Text, name: str) -> None:
    request = node.bindings["request"]
    with request.store.read() as tx:
        if visible_type(request, tx, clean_name(name, node.name)):
            raise Invalid(node.name, f"{quoted(name)} is in the catalogue already; edit it there.")


def _check_document(node: nodes.Json, document: bytes) -> None:
    cleaned = catalogue.clean_document(document, node.name, node.bindings["request"].store.settings)
    if cleaned and node.name == "schema":
        check_schema(cleaned)


class EventTypeSchema(Schema):
    description = nodes.TextArea(
        description="Markdown, without HTML. Customers see the type, its example and its schema once this is set.",
        validator=nodes.checked_by(clean_text, catalogue.MAX_DESCRIPTION),
    )
    example = nodes.Json(description="JSON. Test messages of this type send it.", validator=_check_document)
    schema = nodes.Json(
        title="JSON Schema", description="Publishing refuses a payload that breaks it.", validator=_check_document
    )


class NewEventTypeSchema(EventTypeSchema):
    name = nodes.Text(
        missing=nodes.REQUIRED,
        validator=_check_new_name,
        attributes={"placeholder": "invoice.paid"},
        insert_before="description",
    )


@view_config(route_name="event_type_edit", request_method=("GET", "POST"), permission="change", renderer="form.jinja2")
def edit(request: Request) -> Answer:
    """Edit the event type that the `name` query parameter names, or add a new type if there is no such parameter."""
    name, check = request.query("name"), partial(catalogue.check_event_type, request.store.settings)

    def load(tx: Transaction, lock: bool) -> Stored:
        return Stored(dict(vars(catalogue.find_event_type(tx, name, lock=lock))))

    def add(values: Values) -> EventType:
        checked = check(**values)
        with request.write() as tx:
            return catalogue.put_event_type(tx, checked)

    form: Form
    if name:
        form = EditForm(EventTypeSchema(), request, load)
        saved = form.save(catalogue.put_event_type, prepare=lambda values: check(name, **values))
    else:
        form = Form(NewEventTypeSchema(), request)
        saved = form.submit(add)
    if saved:
        return redirect(request, request.path_to("event_type", name=saved.name), "The event type is saved.")
    title = f"Edit {name}" if name else "Add an event type"
    return form.page(title, "Save event type", request.path_to("event_types"))


@view_config(route_name="event_type_delete", request_method="GET", permission="change", renderer="confirm.jinja2")
def ask_to_delete(request: Request) -> Context:
    with request.store.read() as tx:
        name = catalogue.find_event_type(tx, request.query("name")).name
    consequence = "Its description, example and schema are lost. Publishing it again brings back the bare name."
    return question(f"Delete {name}?", consequence, "Delete event type", request.path_to("event_type", name=name))


@view_config(route_name="event_type_delete", request_method="POST", permission="change")
def delete(request: Request) -> Response:
    with request.write() as tx:
        catalogue.delete_event_type(tx, request.query("name"))
    return redirect(request, request.path_to("event_types"), f"{request.query('name')} was deleted.")
