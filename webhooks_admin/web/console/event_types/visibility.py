"""Decides which event types a visitor may see.

Customers see only the types that have a description. A type without one may have been registered automatically by
another tenant's message, so its name could be confidential.
"""

from ....db.models import EventType
from ....db.store import Transaction
from ....errors import NotFound
from ....event_types import catalogue
from ...request import Request

MOST_OFFERED = 200


def is_for_customers(request: Request) -> bool:
    return request.in_portal or request.in_public_catalogue


def offered_types(request: Request, tx: Transaction) -> list[EventType]:
    """Return the event types that a form offers this visitor as choices."""
    return catalogue.find_event_types(tx, described=is_for_customers(request), limit=MOST_OFFERED).items


def visible_type(request: Request, tx: Transaction, name: str) -> EventType | None:
    try:
        event_type = catalogue.find_event_type(tx, name)
    except NotFound:
        return None
    return event_type if event_type.description or not is_for_customers(request) else None
