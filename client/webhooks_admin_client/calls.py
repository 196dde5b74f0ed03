"""Describes API calls: how to build each request, how to read its response, and when to retry it.

Nothing here does I/O, so the sync client and the async client share this code.
"""

import random
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Self, TypeVar, get_origin
from urllib.parse import quote

import httpx

from .encoding import as_text, decode, encode, join_object
from .errors import ApiError, NoAnswer

T = TypeVar("T")

PAGE_SIZE = 250
FIRST_WAIT = 0.5
MAX_WAIT = 60
_RETRYABLE_STATUSES = {408, 429, 500, 502, 503, 504}


def path(*segments: str) -> str:
    """Join names and ids into a URL path. Raise an error for a segment that could make the path name something else."""
    for segment in segments:
        if not isinstance(segment, str):
            raise TypeError(f"A name or an id must be a str, not {type(segment).__name__}.")
        # Escaping is not enough, because servers and proxies undo it: `endpoints/..` would then address the tenant.
        if "/" in segment or segment.strip() in ("", ".", ".."):
            raise ValueError(f"{segment!r} is not a name or an id.")
    return "/".join(quote(segment, safe="") for segment in segments)


def body_fields(**fields: object) -> dict[str, bytes]:
    """Encode each field of a request body as JSON, leaving out the fields that are None."""
    return {name: encode(value) for name, value in fields.items() if value is not None}


def key_or_new(idempotency_key: str | None) -> str:
    """Return the caller's idempotency key, or a random key if the caller gave none."""
    return (idempotency_key or "").strip() or str(uuid.uuid4())


@dataclass(frozen=True)
class Call(Generic[T]):
    """One API request, and the type that its response is converted to.

    `answer` is that type: a model class, a list of a model class (read from the response's `data`), `bytes` or
    `NoneType`. `may_retry` is asked after each failure, and can forbid a retry that the client would otherwise make.
    `read_timeout`, if given, shortens the time that the client waits for the response.
    """

    answer: type[T]
    method: str
    path: str
    body: Mapping[str, bytes] | None = None
    query: Mapping[str, object] = field(default_factory=dict)
    headers: Mapping[str, str | None] = field(default_factory=dict)
    may_retry: Callable[[Exception], bool] = field(default=lambda error: True)
    read_timeout: float | None = None

    def idempotent(self, idempotency_key: str | None) -> Self:
        """Return this call with an idempotency key, so that it takes effect only once even if it is sent again."""
        return replace(self, headers={**self.headers, "Idempotency-Key": key_or_new(idempotency_key)})

    def request(self, http: httpx.Client | httpx.AsyncClient) -> httpx.Request:
        headers = {name: value for name, value in self.headers.items() if value}
        for name, value in headers.items():
            if not value.isprintable():
                raise ValueError(f"{name} holds a line break or another character that cannot be sent.")
        query = {name: value for name, value in self.query.items() if value is not None}
        timeout = httpx.Timeout(http.timeout)
        if self.read_timeout is not None:
            timeout.read = min(self.read_timeout, timeout.read or self.read_timeout)
        return http.build_request(
            self.method,
            self.path,
            content=None if self.body is None else join_object(self.body),
            params={name: value if isinstance(value, str | int) else as_text(value) for name, value in query.items()},
            headers=httpx.Headers(headers, encoding="utf-8"),
            timeout=timeout,
        )

    def read(self, response: httpx.Response, *, repeated: bool) -> Any:
        """Return the decoded response, or raise `ApiError`. `repeated` says that the request was a retry."""
        try:
            if response.is_success:
                return self._decode(response)
            problem = response.json()
            code, detail = problem["code"], problem["detail"]
        except (ValueError, TypeError, KeyError):
            problem, code = {}, "unexpected_answer"
            detail = f"{response.reason_phrase}, but the response is not from the API. Check the URL and any proxy."
        if repeated and self.method == "DELETE" and code == "not_found":
            return None  # An earlier try deleted the object, and its response was lost.
        seconds = response.headers.get("Retry-After", "")
        retry_after = int(seconds) if seconds.isdecimal() else None
        raise ApiError(response.status_code, code, detail, problem.get("field"), problem.get("index"), retry_after)

    def _decode(self, response: httpx.Response) -> Any:
        if self.answer is bytes:
            return response.content
        if self.answer is type(None):
            return None
        document = response.json()
        return decode(self.answer, document["data"] if get_origin(self.answer) is list else document)


@dataclass(frozen=True)
class Listing(Generic[T]):
    """A paginated list in the API. Fetching each page is a separate `Call`."""

    item: type[T]
    path: str
    query: Mapping[str, object] = field(default_factory=dict)

    def page(self, cursor: str | None) -> Call[tuple[list[T], str | None]]:
        query = {**self.query, "limit": PAGE_SIZE, "cursor": cursor}
        return _PageCall(self.item, "GET", self.path, query=query)


class _PageCall(Call[Any]):
    def _decode(self, response: httpx.Response) -> tuple[list[Any], str | None]:
        page = response.json()
        return [decode(self.answer, item) for item in page["data"]], page["next_cursor"]


def retry_delay(call: Call[Any], error: ApiError | httpx.RequestError, tries: int, retries: int) -> float:
    """Return the seconds to wait before retrying a failed call, or raise the error if the call must not be retried.

    Every call is safe to repeat: it either has an idempotency key, or has the same effect however often it is made.
    """
    give_up = tries > retries or not call.may_retry(error)
    backoff = min(FIRST_WAIT * 2 ** (tries - 1), MAX_WAIT) * random.uniform(0.5, 1)
    if isinstance(error, httpx.RequestError):
        if give_up:
            raise NoAnswer(f"No answer from {error.request.url.netloc.decode()}: {error!r}") from error
        return backoff
    asked = error.retry_after or 0
    if give_up or error.status not in _RETRYABLE_STATUSES or asked > MAX_WAIT:
        raise error
    return max(asked, backoff)
