"""Reads the freezes that `base.jinja2` shows at the top of every operator's page."""

from contextlib import suppress
from functools import partial

from pyramid.events import BeforeRender

from ....db.models import Freeze
from ....errors import Unavailable
from ....incidents import freezes
from ....incidents.freezes import Waiting
from ...request import Request

# A page reads at most this many rows of the queue to count frozen deliveries, however many freezes are in force.
ROWS_PER_PAGE = 10_000


def add_freeze_banners(event: BeforeRender) -> None:
    if isinstance(request := event["request"], Request):
        event["freezes_in_force"] = partial(_freezes_in_force, request)


def _freezes_in_force(request: Request) -> list[tuple[Freeze, Waiting]]:
    """Return each freeze with its count of waiting deliveries. With no freeze, this is one query of an empty table.

    The list is empty if the database cannot be reached, because the page may hold a secret that is shown only once.
    """
    if not (request.in_portal or isinstance(request.exception, Unavailable)):
        with suppress(Unavailable), request.store.read() as tx:
            found = freezes.in_force(tx)
            return [(each, freezes.count_waiting(tx, each.id, ROWS_PER_PAGE // len(found))) for each in found]
    return []
