"""Customers see only the described types, since one that merely registered itself may be another tenant's."""

from ....errors import NotFound
from ....services.publishing import catalogue
from ....storage.models import EventType
from ....storage.store import Transaction
from ...request import Request

MOST_OFFERED = 200


def offered_types(request: Request, tx: Transaction) -> list[EventType]:
    """For a form."""
    return catalogue.find_event_types(tx, described=request.in_portal, limit=MOST_OFFERED).items


def visible_type(request: Request, tx: Transaction, name: str) -> EventType | None:
    try:
        event_type = catalogue.find_event_type(tx, name)
    except NotFound:
        return None
    return event_type if event_type.description or not request.in_portal else None
