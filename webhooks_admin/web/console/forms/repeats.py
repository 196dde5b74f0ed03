"""Makes every form take effect once. A double click, a reload or a resent request gets the first request's answer.

The first request reserves a record in the database before its view runs, and stores its answer in that record. A
repeat finds the record and waits for the answer. If the form is refused, nothing has changed, so the record is removed.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta

import msgspec
from pyramid.httpexceptions import HTTPClientError
from pyramid.response import Response

from ....access import form_records, portal_links, sessions
from ....errors import Conflict, Refused, Unavailable
from ....request_slots import release_request_slot, stop_if_caller_gone
from ...request import Request
from ...security import presented_token
from .drafts import keep_draft
from .tenancy import tenant_of_form

WAIT_SECONDS = 20.0
_POLL_SECONDS = 0.05
# An answer is repeated only for this long, because a page can show a secret and a notice goes out of date.
SAME_ANSWER_FOR = timedelta(minutes=10)

_AGAIN = "That form had been sent already, so nothing was done again."
_UNKNOWN = (
    "This form was sent already, and it is not known whether it took effect, so it was not acted on again. "
    "Check that before you send it from a fresh page."
)


class Record(msgspec.Struct):
    """The record of a submitted form. It holds the answer once the first request has finished."""

    sent_at: datetime
    under_way: bool = False
    status: int | None = None
    headers: list[tuple[str, str]] = []
    body: bytes = b""
    notices: list[str] = []
    shown_secret: str = ""


def act_once(request: Request, act: Callable[[], Response], secret_is_live: Callable[[Request, str], bool]) -> Response:
    secret, deadline = _secret(request), time.monotonic() + WAIT_SECONDS
    while True:
        if (record := _read(request, secret)) is None:
            with request.store.write() as tx:
                reserved = form_records.reserve(tx, secret, *_stored(Record(tx.now, under_way=True)))
            if reserved:
                return _act_first(request, secret, act)
        elif not record.under_way or time.monotonic() > deadline:
            if record.shown_secret and not secret_is_live(request, record.shown_secret):
                raise Conflict("sent_already", f"{_AGAIN} The secret that it showed has since been replaced or ended.")
            return _answer_again(request, record)
        _wait_for_first_request()


def earlier_redirect(request: Request) -> Response | None:
    """Return the redirect that this form got when it was first sent, if any.

    A form can end its own session, as changing the password does. Its repeat then arrives with an invalid cookie.
    """
    secret, deadline = _secret(request), time.monotonic() + WAIT_SECONDS
    while (record := _read(request, secret)) and record.under_way and time.monotonic() < deadline:
        _wait_for_first_request()
    return _answer_again(request, record) if record and record.status == 303 else None


def _wait_for_first_request() -> None:
    with release_request_slot():
        time.sleep(_POLL_SECONDS)
        stop_if_caller_gone()


def _act_first(request: Request, secret: bytes, act: Callable[[], Response]) -> Response:
    try:
        response = act()
    except Exception as error:
        # A refusal means that nothing was changed. Any other error may have come after a commit.
        refused = isinstance(error, Refused | HTTPClientError) and not isinstance(error, Unavailable)
        _finish_record(request, secret, None if refused else Record(request.store.clock()))
        if not refused:
            with suppress(Unavailable):
                keep_draft(request, maybe_saved=True)
        raise
    record = Record(
        request.store.clock(),
        status=response.status_code,
        headers=response.headerlist,
        body=response.body,
        notices=request.session.peek_flash(),
        shown_secret=request.shown_secret,
    )
    _finish_record(request, secret, record if response.status_code < 400 else None)
    return response


def _finish_record(request: Request, secret: bytes, record: Record | None) -> None:
    # If this fails the record stays under way, and a repeat is told that the result is not known.
    with suppress(Unavailable), request.store.write() as tx:
        if record:
            form_records.save(tx, secret, *_stored(record), tenant_of_form(tx, request))
        else:
            form_records.remove(tx, secret)


def _answer_again(request: Request, record: Record) -> Response:
    if record.status is None:
        raise Conflict("sent_already", _UNKNOWN)
    recent = request.store.clock() - record.sent_at < SAME_ANSWER_FOR
    if not recent and record.status != 303:
        raise Conflict("sent_already", f"{_AGAIN} Its answer cannot be shown any more.")
    for notice in record.notices if recent else [_AGAIN]:
        request.session.flash(notice, allow_duplicate=False)
    headers = [(name, value) for name, value in record.headers if recent or name != "Set-Cookie"]
    return Response(record.body, record.status, headers)


def _secret(request: Request) -> bytes:
    """Return the key of the form's record. It includes the body, so a form that was edited is a new request."""
    return b"\n".join((presented_token(request).encode(), request.path_qs.encode(), request.body))


def _read(request: Request, secret: bytes) -> Record | None:
    with request.store.read() as tx:
        content = form_records.read(tx, secret)
    return None if content is None else msgspec.msgpack.decode(content, type=Record)


def _stored(record: Record) -> tuple[bytes, datetime]:
    # The record lasts as long as any session or portal link can. After that the form is refused anyway.
    return msgspec.msgpack.encode(record), record.sent_at + max(sessions.LIFETIME, portal_links.MAX_LIFETIME)
