"""The `since` and `until` fields that are shared by every form that selects a time range."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

import colander

from ....errors import Invalid
from ....values.times import check_past, check_range, precision_of
from . import nodes
from .schema import Schema, Values, refusals_of


class Start(nodes.Instant):
    """A field for the start of a time range.

    A future time is refused, because the empty result would wrongly suggest that nothing had failed.
    """

    def validator(self, node: nodes.Node, instant: datetime) -> None:
        check_past(instant, self.name, self.bindings["request"].store.clock())


class Period(Schema):
    """A schema for a time range that includes `since` and excludes `until`.

    If both fields hold the same time, the range covers that whole day, minute or second, depending on how precisely
    `until` was typed. A subclass may redeclare either field to change its label or make it required.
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
