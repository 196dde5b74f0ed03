"""Turns every error under /api, /pull and /metrics into an RFC 9457 problem document."""

import logging
import re
from collections.abc import Callable
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from pyramid.exceptions import PredicateMismatch, URLDecodeError
from pyramid.httpexceptions import HTTPException, HTTPForbidden, HTTPNotFound
from pyramid.registry import Registry
from pyramid.response import Response

from ...access import api_keys
from ...db.tally import REFUSED
from ...errors import Conflict, Forbidden, Invalid, NotFound, RateLimited, Refused, TooLarge, Unavailable, quoted
from ...protocol.status_phrases import PHRASES
from ...values.times import rfc3339
from ..request import Request
from ..scheduling import Busy
from ..security import Headers, bearer_token

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
RETRY_AFTER = 5

_IN_A_BATCH = re.compile(r"messages\[(\d+)\]")


class Problem(Struct, omit_defaults=True):
    """Why a call was refused (RFC 9457)."""

    title: Annotated[str, Meta(description="The phrase of the HTTP status.")]
    status: int
    code: Annotated[str, Meta(description="Stable, for programs.")]
    detail: Annotated[str, Meta(description="The cause, for people.")]
    field: Annotated[str | None, Meta(description="Where the fault is, such as `messages[3].event_type`.")] = None
    index: Annotated[int | None, Meta(description="Which message of a batch was refused, from 0.")] = None


class InvalidJson(Refused):
    code = "invalid_json"


class Unauthorized(Refused):
    code = "unauthorized"


class WrongMethod(Refused):
    code = "method_not_allowed"

    def __init__(self, method: str, allowed: list[str]) -> None:
        self.allowed = ", ".join(allowed)
        super().__init__(f"This path takes {self.allowed}, not {quoted(method)}.")


STATUSES: dict[type[Refused], int] = {
    InvalidJson: 400,
    Unauthorized: 401,
    Forbidden: 403,
    NotFound: 404,
    WrongMethod: 405,
    Conflict: 409,
    TooLarge: 413,
    Invalid: 422,
    RateLimited: 429,
}


def problem_tween(handler: Callable[[Request], Response], registry: Registry) -> Callable[[Request], Response]:
    def tween(request: Request) -> Response:
        try:
            return handler(request)
        except Exception as error:
            if not request.in_api:
                raise
            problem, headers = _explain(error, request)
            request.store.tally.count(REFUSED, problem.code)
            return Response(msgspec.json.encode(problem), problem.status, [("Content-Type", MEDIA_TYPE), *headers])

    return tween


def _explain(error: Exception, request: Request) -> tuple[Problem, Headers]:
    if isinstance(error, HTTPForbidden):
        error = _why_forbidden(request)
    elif isinstance(error, PredicateMismatch):
        error = WrongMethod(request.method, request.allowed_methods())
    elif isinstance(error, HTTPNotFound | URLDecodeError):
        path = quoted(request.environ["PATH_INFO"], 200)
        error = NotFound(f"There is no route {request.method} {path}; /api/v1/docs lists the routes.")
    if isinstance(error, Busy):
        return _problem(503, error.code, error.detail, headers={"Retry-After": str(RETRY_AFTER)})
    if isinstance(error, Unavailable):
        # The error's text names the database's address, so it goes only to the log.
        log.warning("%s", error)
        detail = "The database cannot be used just now. Repeat the call in a few seconds."
        return _problem(503, error.code, detail, headers={"Retry-After": str(RETRY_AFTER)})
    if isinstance(error, Refused) and (statuses := [STATUSES[kind] for kind in type(error).mro() if kind in STATUSES]):
        headers = {"WWW-Authenticate": "Bearer"} if isinstance(error, Unauthorized) else {}
        if isinstance(error, WrongMethod):
            headers["Allow"] = error.allowed
        if isinstance(error, RateLimited):
            headers["Retry-After"] = str(error.retry_after)
        return _problem(statuses[0], error.code, error.detail, error.field, headers)
    if isinstance(error, HTTPException):
        return _problem(error.status_code, re.sub("[ -]", "_", PHRASES[error.status_code].lower()), error.explanation)
    log.error("%s %r failed.", request.method, request.environ["PATH_INFO"], exc_info=error)
    return _problem(500, "unexpected", "The server failed; its log has the cause.")


def wrong_pull_token() -> Unauthorized:
    return Unauthorized(
        "The pull token is missing, wrong or replaced, or its endpoint was deleted. "
        "Send the endpoint's current token in the header `Authorization: Bearer whp_…`."
    )


def _why_forbidden(request: Request) -> Refused:
    if request.in_pull_api:
        return wrong_pull_token()
    if not bearer_token(request):
        return Unauthorized("Send an API key in the header `Authorization: Bearer whk_…`.")
    if request.identity is None:
        hint = "`webhooks-admin api-key create NAME` makes a new one."
        with request.store.read() as tx:
            if expired_at := api_keys.expired_at(tx, bearer_token(request)):
                return Unauthorized(f"The API key expired at {rfc3339(expired_at)}.", hint=hint)
        return Unauthorized("The API key is unknown or revoked.", hint=hint)
    if request.identity.restricted:
        cause = "This key was made by somebody who is no longer an admin, so it may at most publish."
        return Forbidden(cause, hint="An admin can keep it, under API keys or with `webhooks-admin api-key keep`.")
    if scope := request.identity.scope:
        tied = f", for the tenant {request.tenant}" if request.tenant else ""
        hint = "Use one that was made without --scope."
        return Forbidden(f"This key has the scope {scope}{tied}, so it may only {scope.allows}.", hint=hint)
    if request.tenant is None:
        return Forbidden("No key may call this route.")
    return Forbidden(
        f"This key is tied to the tenant {request.tenant}.", hint="Use one that was made without --tenant."
    )


def _problem(
    status: int, code: str, detail: str, field: str = "", headers: dict[str, str] | None = None
) -> tuple[Problem, Headers]:
    index = int(place[1]) if (place := _IN_A_BATCH.match(field)) else None
    problem = Problem(PHRASES[status], status, code, detail, field or None, index)
    return problem, list((headers or {}).items())
