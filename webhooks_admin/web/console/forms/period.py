"""The two fields of every form that selects by time."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

import colander

from ....errors import Invalid
from ....values.times import check_past, check_range, precision_of
from . import nodes
from .schema import Schema, Values, refusals_of


class Start(nodes.Instant):
    """Where a period begins. In the future it would select nothing, which reads as "nothing went wrong"."""

    def validator(self, node: nodes.Node, instant: datetime) -> None:
        check_past(instant, self.name, self.bindings["request"].store.clock())


class Period(Schema):
    """`since` and `until`, which is excluded. The same time in both means all of that day, minute or second.

    A subclass may declare either again, to word it differently or to require it.
    """

    since = Start(title="Since (UTC)", attributes={"placeholder": "24h or date"})
    until = nodes.Instant(title="Before (UTC)", attributes={"placeholder": "now"})

    def refusals(self, values: Values) -> Iterable[Invalid]:
        return refusals_of(check_range, values.get("since"), values.get("until"))

    def deserialize(self, cstruct: Any = colander.null) -> Values:
        values = super().deserialize(cstruct)
        if values.get("until") and values["until"] == values.get("since"):
            values["until"] += precision_of(cstruct["until"])
        return values
