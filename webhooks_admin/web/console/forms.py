"""Forms: deform reads them and keeps what was typed, the services judge the values, and `forms.html` draws them."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import colander
import deform
from deform import widget
from pyramid.response import Response

from ...errors import Invalid, quoted
from .visit import Visit

T = TypeVar("T")
Values = dict[str, Any]


class Form(deform.Form):
    def __init__(self, *nodes: colander.SchemaNode, values: Mapping[str, Any] | None = None) -> None:
        super().__init__(colander.SchemaNode(colander.Mapping(), *nodes))
        self.set_appstruct(values or {})
        self.problem: str | None = None  # one that belongs to no field

    @property
    def status(self) -> int:
        return 422 if self.problem or any(field.error for field in self.children) else 200

    def submit(self, visit: Visit, act: Callable[[Values], T]) -> T | None:
        """What `act` makes of the posted values; None if nothing was posted or a field is marked."""
        return self.take(visit, visit.request.POST, act) if visit.posted else None

    def render_page(self, visit: Visit, title: str, lead: str, button: str, back: str, **more: Any) -> Response:
        return visit.render("form", self.status, form=self, title=title, lead=lead, button=button, back=back, **more)

    def take(self, visit: Visit, given: Mapping[str, Any], act: Callable[[Values], T]) -> T | None:
        try:
            return act(self.validate(given.items()))
        except deform.ValidationFailure:
            if not any(field.error for field in self.children):
                self.problem = "The form could not be read. Reload the page and try again."
        except Invalid as error:
            problem = error.problem if visit.portal else f"{error.problem} {error.hint}".strip()
            # A fault inside a document is named by its path, as in example.items[0].
            name = re.split(r"[.\[]", error.field)[0]
            if name in self:
                subject = self[name].title if name == error.field else error.field
                self[name].error = colander.Invalid(self[name].schema, f"{subject}: {problem}")
            else:
                self.problem = f"{error.field.capitalize()}: {problem}"
        return None


def text(name: str, title: str, help: str = "", *, required: bool = False, **attributes: str) -> colander.SchemaNode:
    return _string(name, title, help, required, widget.TextInputWidget(attributes=attributes))


def lines(name: str, title: str, help: str = "", **attributes: str) -> colander.SchemaNode:
    node = _string(name, title, help, False, widget.TextAreaWidget(attributes={"rows": "3", **attributes}))
    # Browsers send every line break as CRLF.
    node.preparer = lambda value: value and value.replace("\r\n", "\n")
    return node


def password(name: str, title: str, help: str = "", *, autocomplete: str = "new-password") -> colander.SchemaNode:
    return _string(
        name, title, help, True, widget.PasswordWidget(strip=False, attributes={"autocomplete": autocomplete})
    )


def choice(name: str, title: str, options: Mapping[str, str], help: str = "") -> colander.SchemaNode:
    node = _string(name, title, help, False, widget.SelectWidget(values=list(options.items()), attributes={}))
    node.preparer = lambda value: value and {key.lower(): key for key in options}.get(value.strip().lower(), value)
    node.validator = colander.OneOf(options)
    return node


def tick(name: str, title: str, help: str = "") -> colander.SchemaNode:
    return colander.SchemaNode(colander.Boolean(), name=name, title=title, description=help, missing=False)


def ticks(name: str, title: str, options: Iterable[tuple[str, str]], help: str = "") -> colander.SchemaNode:
    boxes = widget.CheckboxChoiceWidget(values=list(options))
    return colander.SchemaNode(colander.Set(), name=name, title=title, description=help, missing=(), widget=boxes)


def whole_number(typed: str, field: str) -> int | None:
    """None if blank. Thousands may be grouped."""
    if not typed:
        return None
    if not re.fullmatch(r"[0-9]{1,9}|[0-9]{1,3}(?:[,_'\s][0-9]{3}){1,2}", typed):
        raise Invalid(field, f"{quoted(typed)} is not a whole number of up to nine digits.")
    return int(re.sub(r"\D", "", typed))


def _string(name: str, title: str, help: str, required: bool, control: widget.Widget) -> colander.SchemaNode:
    missing = {"missing_msg": f"{title} is required."} if required else {"missing": ""}
    return colander.SchemaNode(colander.String(), name=name, title=title, description=help, widget=control, **missing)
