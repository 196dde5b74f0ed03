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
                error.add(colander.Invalid(node, self._worded(refused, node)), position)
        for refusal in self.refusals(values):
            self.add_refusal(error, refusal)
        if error.children or error.msg:
            raise error
        return values

    def add_refusal(self, error: colander.Invalid, refusal: Invalid) -> None:
        """Add `refusal` to `error`, attached to the field that it names, or to the whole form if there is no such
        field.
        """
        if (node := self.get(refusal.root)) is None:
            error.msg = self._worded(refusal, None)
        else:
            error.add(colander.Invalid(node, self._worded(refusal, node)), self.children.index(node))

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
