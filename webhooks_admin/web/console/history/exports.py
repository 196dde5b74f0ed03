"""Streams a list, such as filtered deliveries or attempts, as a CSV file."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import Any

from pyramid.response import Response

from ....db.models import Attempt, Delivery
from ....db.paging import Page
from ....db.store import Transaction
from ....reports import history
from ....reports.history import Filters
from ....values.times import rfc3339
from ...request import Request

CHUNK = 1000
_FILE_NAMES: dict[Any, str] = {Delivery: "deliveries.csv", Attempt: "attempts.csv"}
# This matches the places where a spreadsheet could read text as a formula, so that `_cell` can insert an apostrophe. It
# also looks after a semicolon, a tab or a line break, where a spreadsheet with another separator starts a new cell.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[ \"]*+[=+\-@＝＋－＠]|(?<![\s\S])\s)")
# This matches a name that a spreadsheet would change by reading it as a number, a date or a truth value, such as `007`,
# `1e5` or `mar-1`. A short whole number looks the same either way.
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_NOT_READ_AS_TEXT = re.compile(
    rf"(?i)(?!(?:0|[1-9]\d{{0,10}})$)(?:(?=.*\d)(?:{_MONTH})?[\d .,:/%-]+(?:e[+-]?\d+|{_MONTH}|[ap]m)?|true|false)"
)

Rows = Callable[[Transaction, list[Any]], list[dict[str, Any]]]
ReadPage = Callable[[Transaction, str | None], Page[dict[str, Any]]]


def export(request: Request, model: Any, filters: Filters, columns: Sequence[str], rows: Rows) -> Response:
    def read_page(tx: Transaction, cursor: str | None) -> Page[dict[str, Any]]:
        page = history.scan(tx, model, filters, cursor, CHUNK)
        return Page(rows(tx, page.items), page.next_cursor)

    return csv_response(request, _FILE_NAMES[model], columns, read_page)


def csv_response(request: Request, file_name: str, columns: Sequence[str], read_page: ReadPage) -> Response:
    """Stream the rows of every page that `read_page(tx, cursor)` returns. The first cursor is None."""

    def chunks() -> Iterator[bytes]:
        yield codecs.BOM_UTF8 + _encode([columns])  # without a BOM, Excel does not read the file as UTF-8
        cursor = None
        while True:
            # Each chunk gets its own transaction, so that a slow download does not keep a transaction open.
            with request.store.read() as tx:
                page = read_page(tx, cursor)
            yield _encode([[row.get(column) for column in columns] for row in page.items])
            if (cursor := page.next_cursor) is None:
                return

    disposition = f'attachment; filename="{file_name}"'
    return Response(app_iter=chunks(), content_type="text/csv", charset="utf-8", content_disposition=disposition)


def as_text(name: str) -> str:
    """Put an apostrophe before a name that a spreadsheet would otherwise change."""
    return f"'{name}" if _NOT_READ_AS_TEXT.fullmatch(name) else name


def _encode(rows: Sequence[Sequence[Any]]) -> bytes:
    buffer = io.StringIO()
    csv.writer(buffer).writerows(map(_cell, row) for row in rows)
    return buffer.getvalue().encode()


def _cell(value: Any) -> Any:
    if isinstance(value, datetime):
        return rfc3339(value)
    return _FORMULA.sub(r"\1'", value) if isinstance(value, str) else value
