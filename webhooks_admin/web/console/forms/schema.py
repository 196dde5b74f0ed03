"""The base class of every form's schema."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import colander

from ....errors import Invalid
from ...request import Request

Values = dict[str, Any]


@dataclass(frozen=True)
class Group:
    """A titled section of a form. It contains the consecutive fields that are declared with it as their `group`."""

    title: str
    on_demand: bool = False  # if True, the section starts collapsed unless a field in it has a value or an error


class Schema(colander.Schema):
    """A form's fields. Deserializing reports all errors together rather than stopping at the first.

    Field types and validators may raise this project's `Invalid`, so they can call the same validation functions as the
    API.
    """

    @property
    def request(self) -> Request:
        return self.bindings["request"]

    def refusals(self, values: Values) -> Iterable[Invalid]:
        """Return the errors from checks that involve several fields. Subclasses override this.

        Unlike a colander validator, this method runs even if some fields are invalid. `values` omits those fields.
        """
        return ()

    def deserialize(self, cstruct: Any = colander.null) -> Values:
        values, error = {}, colander.Invalid(self)
        for position, node in enumerate(self.children):
            try:
                values[node.name] = node.deserialize((cstruct or {}).get(node.name, colander.null))
            except colander.Invalid as fault:
                error.add(fault, position)
            except Invalid as refused:
                self.add_refusal(error, refused, node)
        for refusal in self.refusals(values):
            self.add_refusal(error, refusal)
        if error.children or error.msg:
            raise error
        return values

    def add_refusal(self, error: colander.Invalid, refusal: Invalid, node: colander.SchemaNode | None = None) -> None:
        """Add `refusal` and its `others` to `error`.

        Each is attached to `node`, or else to the field that it names, or else to the whole form.
        """
        for one in map(self.with_field_name, (refusal, *refusal.others)):
            field = self.get(one.root) if node is None else node
            # deform shows only the first error of a field, so the messages are joined in that one.
            own = error if field is None else next((found for found in error.children if found.node is field), None)
            if own is None:
                error.add(own := colander.Invalid(field), self.children.index(field))
            own.msg = " ".join([*colander.interpolate(own.messages()), self._worded(one, field)])

    def with_field_name(self, refusal: Invalid) -> Invalid:
        """Return `refusal` with the name that its field has in this form. Subclasses override this."""
        return refusal

    def _worded(self, refusal: Invalid, node: colander.SchemaNode | None) -> str:
        # An error inside a JSON document is labelled with its path, such as example.items[0].
        subject = (
            refusal.field.capitalize() if node is None else node.title if node.name == refusal.field else refusal.field
        )
        hint = "" if self.request.in_portal else refusal.hint
        return f"{subject}: {refusal.problem} {hint}".rstrip()


def refusals_of(rule: Callable[..., object], *arguments: object) -> list[Invalid]:
    """Call `rule(*arguments)`, and return a list of the `Invalid` that it raises, or an empty list."""
    try:
        rule(*arguments)
    except Invalid as refusal:
        return [refusal]
    return []
