"""The base class of the console's forms: a deform form that is rendered with the console's Jinja2 templates."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Any, TypeVar

import colander
import deform
import peppercorn
from markupsafe import Markup
from pyramid_jinja2 import IJinja2Environment

from ....errors import Invalid
from ...request import Request
from . import typed_secrets
from .drafts import Controls, Draft, take_draft
from .schema import Group, Schema, Values

T = TypeVar("T")


class Form(deform.Form):
    """A schema bound to a request. `render()` renders every field with the templates in `widgets/`."""

    warning = ""  # displayed above the fields
    shown = ""  # the fingerprints of the stored values; see `EditForm`
    _draft: Controls | None = None

    def __init__(self, schema: Schema, request: Request, values: Values | None = None, **bindings: Any) -> None:
        environment = request.registry.getUtility(IJinja2Environment, name=".jinja2")
        super().__init__(
            schema.bind(request=request, **bindings), renderer=partial(_render_widget, environment), focus="off"
        )
        self.request = request
        self.set_appstruct(values or {})

    def submit(self, act: Callable[[Values], T]) -> T | None:
        """Validate the posted values and return `act(values)`.

        Return None if the form has errors to show, or if the request is not a POST. In the latter case, restore the
        visitor's draft if there is one.
        """
        if self.request.method == "POST":
            return self.read(self.request.POST.items(), act)
        if draft := take_draft(self.request):
            self.restore(draft)
        return None

    def restore(self, draft: Draft) -> None:
        self._draft = draft.typed
        self.fill_in(draft.typed)
        advice = (
            "It may have been saved: find out before you"
            if draft.maybe_saved
            else "It has not been saved: check it, and"
        )
        self.warning = f"This is what you had typed. {advice} send it again."

    def fill_in(self, controls: Controls) -> None:
        """Put the values into the form's fields without validating them."""
        with suppress(ValueError):
            self.set_pstruct(peppercorn.parse(typed_secrets.put_back(self.request, self.schema, controls)))

    def read(self, controls: Iterable[tuple[str, str]], act: Callable[[Values], T]) -> T | None:
        """Validate `controls`, such as a query string's parameters, and return `act(values)`, or None on errors.

        If a draft has been restored, the draft's values are used instead of `controls`.
        """
        try:
            return act(self.validate(typed_secrets.put_back(self.request, self.schema, self._draft or controls)))
        except deform.ValidationFailure as failure:
            if failure.cstruct is colander.null:
                self.refuse("The form could not be read. Reload the page and try again.")
        except Invalid as refusal:
            error = colander.Invalid(self.schema)
            self.schema.add_refusal(error, refusal)
            self.widget.handle_error(self, error)
        self.request.response.status_code = 422
        return None

    def refuse(self, problem: str, status: int = 422) -> None:
        """Show an error that concerns the whole form rather than one field, and set the response's status."""
        self.error = colander.Invalid(self.schema, problem)
        self.request.response.status_code = status

    def page(self, title: str, button: str, back: str, lead: str = "") -> dict[str, Any]:
        """Return the template variables for `form.jinja2`."""
        return {"form": self, "title": title, "button": button, "back": back, "lead": lead}

    def drawn(self, field: deform.Field) -> tuple[Any, dict[str, str]]:
        """Return the value to render in one of the form's fields, and the hidden fields that go with it."""
        return typed_secrets.conceal(self.request, field.schema, field.cstruct)

    def groups(self) -> Iterator[tuple[Group | None, list[deform.Field], bool]]:
        """Yield each group of fields as (group, fields, whether any of the fields has a value or an error)."""
        for group, members in groupby(self.children, lambda field: field.schema.group):
            fields = list(members)
            yield group, fields, any(field.error or field.schema.is_set(field.cstruct) for field in fields)


def _render_widget(environment: Any, template: str, **values: Any) -> Markup:
    return Markup(environment.get_template(f"widgets/{template}.jinja2").render(values))
