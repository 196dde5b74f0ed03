"""The base of every form's schema."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import colander

from ....errors import Invalid
from ...request import Request

Values = dict[str, Any]


@dataclass(frozen=True)
class Group:
    """A heading over the neighbouring fields that name it as their `group`."""

    title: str
    on_demand: bool = False  # closed until it is opened, or one of its fields has a value or a fault


class Schema(colander.Schema):
    """A form's fields. Reading it reports every fault at once.

    Types and validators call the rules that the services apply, and may let their `Invalid` pass.
    """

    @property
    def request(self) -> Request:
        return self.bindings["request"]

    def refusals(self, values: Values) -> Iterable[Invalid]:
        """For rules that span fields. Unlike a validator it runs when some fields are bad; `values` lacks those."""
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
        """To the field that it names, or else to the form as a whole."""
        if (node := self.get(refusal.root)) is None:
            error.msg = self._worded(refusal, None)
        else:
            error.add(colander.Invalid(node, self._worded(refusal, node)), self.children.index(node))

    def _worded(self, refusal: Invalid, node: colander.SchemaNode | None) -> str:
        # A fault inside a document is named by its path, as in example.items[0].
        subject = (
            refusal.field.capitalize() if node is None else node.title if node.name == refusal.field else refusal.field
        )
        hint = "" if self.request.in_portal else refusal.hint
        return f"{subject}: {refusal.problem} {hint}".rstrip()


def refusals_of(rule: Callable[..., object], *arguments: object) -> list[Invalid]:
    """What the rule raises, if anything, for `Schema.refusals`."""
    try:
        rule(*arguments)
    except Invalid as refusal:
        return [refusal]
    return []
