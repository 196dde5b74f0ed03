"""Customers see only the described types, since one that merely registered itself may be another tenant's."""

from ....db.models import EventType
from ....db.store import Transaction
from ....errors import NotFound
from ....event_types import catalogue
from ...request import Request

MOST_OFFERED = 200


def is_for_customers(request: Request) -> bool:
    return request.in_portal or request.in_public_catalogue


def offered_types(request: Request, tx: Transaction) -> list[EventType]:
    """For a form."""
    return catalogue.find_event_types(tx, described=is_for_customers(request), limit=MOST_OFFERED).items


def visible_type(request: Request, tx: Transaction, name: str) -> EventType | None:
    try:
        event_type = catalogue.find_event_type(tx, name)
    except NotFound:
        return None
    return event_type if event_type.description or not is_for_customers(request) else None
