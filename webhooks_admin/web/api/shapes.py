"""Types that several resources share."""

from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Raw

from ...services.paging import MAX_PAGE_SIZE, PAGE_SIZE
from .reading import Input

Shape = TypeVar("Shape")

# Only described here. The services check names, for the console and the command line too.
NAME_RULE = {"pattern": "^[A-Za-z0-9_.:-]{1,128}$"}
TenantId = Annotated[
    str, Meta(description="Your own id for the customer.", examples=["acme"], extra_json_schema=NAME_RULE)
]
EventTypeName = Annotated[
    str, Meta(description="What happened.", examples=["invoice.paid"], extra_json_schema=NAME_RULE)
]
Payload = Annotated[Raw, Meta(description="Any JSON value. Its bytes are sent untouched.", examples=[{"id": 42}])]
Since = Annotated[
    str, Meta(description="Created at or after this time, which is UTC if it has no offset.", examples=["2026-11-07"])
]
Until = Annotated[str, Meta(description="Created before this time.")]
NextCursor = Annotated[str | None, Meta(description="The `cursor` of the next page; null on the last.")]


class Paging(Input):
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE_SIZE, description="The most items on a page.")] = PAGE_SIZE
    cursor: Annotated[str | None, Meta(description="The `next_cursor` of the page before.")] = None


def shown(row: Any, shape: type[Shape]) -> Shape:
    """The attributes of `row` that `shape` names."""
    return msgspec.convert(row, shape, from_attributes=True)


def given(body: Input) -> dict[str, Any]:
    """The fields that the caller sent."""
    return {name: value for name, value in msgspec.structs.asdict(body).items() if value is not msgspec.UNSET}
