"""Types that several resources share."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Raw

from ...db.paging import MAX_PAGE_SIZE, PAGE_SIZE
from .reading import Input

Shape = TypeVar("Shape")

# This pattern is only for the API reference. `clean_name` enforces it, for the console and the command line too.
NAME_RULE = {"pattern": "^[A-Za-z0-9_.:-]{1,128}$"}
TenantId = Annotated[
    str, Meta(description="Your own id for the customer.", examples=["acme"], extra_json_schema=NAME_RULE)
]
EventTypeName = Annotated[
    str, Meta(description="What happened.", examples=["invoice.paid"], extra_json_schema=NAME_RULE)
]
Payload = Annotated[Raw, Meta(description="Any JSON value. Its bytes are sent untouched.", examples=[{"id": 42}])]
_AS_A_TIME = Meta(extra_json_schema={"format": "date-time"})
Moment = Annotated[datetime, _AS_A_TIME]  # a bare datetime is described as any string
Time = Annotated[str, _AS_A_TIME]
Since = Annotated[
    Time,
    Meta(
        description="Created at or after this time. A date, or an age such as `24h`, works too.",
        examples=["2026-11-06T14:30:00Z"],
    ),
]
Until = Annotated[Time, Meta(description="Created before this time.")]
Tag = Annotated[str, Meta(description="One of the message's `tags`, in full. Letter case counts.")]
NextCursor = Annotated[str | None, Meta(description="The `cursor` of the next page; null on the last.")]


class Paging(Input):
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE_SIZE, description="The most items on a page.")] = PAGE_SIZE
    cursor: Annotated[str | None, Meta(description="The `next_cursor` of the page before.")] = None


def one_of(name: str, words: Iterable[str]) -> Meta:
    """Describe a string as the enum `name`. It is not enforced, so that the handler can word its own refusal."""
    return Meta(extra_json_schema={"title": name, "enum": [*map(str, words)]})


def shown(row: Any, shape: type[Shape]) -> Shape:
    """Build a `shape` from the attributes of `row` that have the same names as its fields."""
    return msgspec.convert(row, shape, from_attributes=True)
