"""Declares API operations. An operation's route, validation and OpenAPI description all come from one declaration."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar, get_type_hints

import msgspec
from pyramid.response import Response

from ...access.api_keys import Caller
from ...db.store import Transaction
from ...errors import Forbidden, NotFound, quoted
from ...values.names import clean_name
from ...values.times import parse_instant
from ..request import Request
from .idempotency import HEADER, Answer, IdempotentCall, idempotency_key
from .reading import ENVELOPE_BYTES, Input, read_body, read_query

BASE = "/api/v1"
TENANT = "/tenants/{tenant}"

Handler = TypeVar("Handler", bound=Callable[..., Any])

_ONCE = "For a day, a repeat with this key has no second effect and gets the first answer."
_HEADERS = (("Content-Type", "application/json"), ("Cache-Control", "no-store"), ("X-Content-Type-Options", "nosniff"))


@dataclass(slots=True)
class Call:
    """An authenticated API request. `tenant` is the tenant in the path, and the caller is allowed to see it."""

    request: Request
    caller: Caller
    tenant: str = ""
    idempotent: IdempotentCall | None = None

    @property
    def id(self) -> str:
        return self.request.matchdict["id"]

    def read(self) -> AbstractContextManager[Transaction]:
        return self.request.store.read()

    def write(self) -> AbstractContextManager[Transaction]:
        return (self.idempotent or self.request).write()

    def instant(self, text: str | None, name: str) -> datetime | None:
        return parse_instant(text, name, self.request.store.clock()) if text and text.strip() else None

    def require_sight_of(self, tenant: str, name: str = "tenant") -> None:
        """Raise `NotFound` for the field `name` if the caller's key is tied to another tenant."""
        if self.caller.tenant not in (None, tenant.strip()):
            raise NotFound(f"{name}: there is no tenant {quoted(tenant)} for this key.", field=name)


@dataclass
class Operation:
    """One method on one path of the API.

    The annotations of the handler's `body` and `query` arguments define the input. The handler's docstring becomes the
    operation's description in the API reference.
    """

    method: str
    path: str
    handler: Callable[..., Any]
    status: int = 200
    other_answers: Mapping[type, int] = field(default_factory=dict)
    conflicts: Sequence[str] = ()
    headers: Mapping[str, str] = field(default_factory=dict)
    permission: str = ""  # by default `api_read` for a GET, and else `api`; a GET that shows a secret names `api`
    slots: str = "shared"  # the pool of request slots; see `web/scheduling.py`
    body_limit: int = 0
    once: bool = False  # whether it takes an `Idempotency-Key`; if so, it must write only through `Call.write`
    all_tenants: bool = False  # whether it refuses a key that is tied to a tenant, whatever the key's scope
    base: str = BASE  # what comes before `path`

    def __post_init__(self) -> None:
        self.permission = self.permission or ("api_read" if self.method == "GET" else "api")
        if self.once:
            self.headers, self.conflicts = {**self.headers, HEADER: _ONCE}, [*self.conflicts, "idempotency_conflict"]
        hints = get_type_hints(self.handler)
        self.body: type[Input] | None = hints.get("body")
        self.query: type[Input] | None = hints.get("query")
        self.answer: Any = hints["return"]
        # The decoder is not strict, so that "60" and 60.0 are accepted as 60.
        self._decoder = msgspec.json.Decoder(self.body or Input, strict=False)

    def mapper(self, **view_options: object) -> Callable[[object], Callable[[object, Request], Response]]:
        """A Pyramid view mapper, which calls the handler with typed arguments and encodes its result as JSON."""
        return lambda handler: lambda context, request: self._answer(request)

    def _answer(self, request: Request) -> Response:
        call = Call(request, request.identity)
        if self.all_tenants and call.caller.tenant is not None:
            raise Forbidden("This call needs an API key that is not tied to a tenant.")
        if (tenant := request.matchdict.get("tenant")) is not None:
            call.require_sight_of(tenant)
            call.tenant = clean_name(tenant, "tenant")
        given = {}
        if self.query:
            given["query"] = read_query(request, self.query)
        elif request.query_string:
            read_query(request, Input)
        if self.method != "GET":
            # The body is read even if the operation takes none, so that a field is refused and not silently ignored.
            limit = max(self.body_limit, request.store.settings.max_payload_bytes + ENVELOPE_BYTES)
            body = read_body(request, self._decoder, limit)
            if self.body:
                given["body"] = body
        if self.once and (key := idempotency_key(request)):
            named = (getattr(given.get("body"), "tenant", None) or "").strip()
            call.idempotent = IdempotentCall(request, key, given, call.tenant or call.caller.tenant or named or None)
            answer = call.idempotent.answer(lambda: self._act(call, given))
        else:
            answer = self._act(call, given)
        return Response(answer.body, answer.status, list(_HEADERS)) if answer.body else Response(status=answer.status)

    def _act(self, call: Call, given: Mapping[str, Any]) -> Answer:
        result = self.handler(call, **given)
        body = b"" if result is None else msgspec.json.encode(result)
        return Answer(self.other_answers.get(type(result), self.status), body)


@dataclass
class Resource:
    name: str
    description: str
    operations: list[Operation] = field(default_factory=list)
    all_tenants: bool = False  # whether all its operations refuse a key that is tied to a tenant

    def operation(self, method: str, path: str, status: int = 200, **options: Any) -> Callable[[Handler], Handler]:
        def declare(handler: Handler) -> Handler:
            self.operations.append(Operation(method, path, handler, status, all_tenants=self.all_tenants, **options))
            return handler

        return declare
