"""The CSV export of usage by tenant and day."""

from pyramid.response import Response
from pyramid.view import view_config

from ....db.paging import Page
from ....db.store import Transaction
from ....tenants.registry import names_of
from ....usage.reading import list_usage
from ....values.names import clean_name
from ....values.times import check_range, parse_instant, precision_of
from ...request import Request
from ..forms import Values
from ..history.exports import CHUNK, as_text, csv_response

_COLUMNS = ("tenant", "name", "day", "messages", "payload_bytes", "attempts")


@view_config(route_name="usage_csv", request_method="GET", permission="view")
def export_usage(request: Request) -> Response:
    now, named = request.store.clock(), request.query("tenant")
    tenant = request.tenant or (clean_name(named, "tenant") if named else None)
    since, until = (
        parse_instant(text, name, now) if (text := request.query(name)) else None for name in ("since", "until")
    )
    check_range(since, until)  # Once the download has begun, it is too late to refuse.
    if until and until == since:
        until += precision_of(request.query("until"))

    def read_page(tx: Transaction, cursor: str | None) -> Page[Values]:
        page = list_usage(tx, tenant, since, until, cursor, CHUNK)
        names = names_of(tx, {row.tenant for row in page.items})
        rows = [
            row._asdict() | {"tenant": as_text(row.tenant), "name": as_text(names.get(row.tenant) or "")}
            for row in page.items
        ]
        return Page(rows, page.next_cursor)

    return csv_response(request, "usage.csv", _COLUMNS, read_page)
