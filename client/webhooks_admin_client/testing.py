"""An in-memory fake of the service, for testing an application that publishes events."""

import json
import re
import threading
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import httpx

from .clients import AsyncClient, Client
from .encoding import encode
from .errors import ApiError

__all__ = ["FakeWebhooks", "Published"]

_ROUTE = re.compile(r"/api/v1/(?:messages/batch|tenants/(?P<tenant>[^/]+)/messages)")
_NAME = re.compile(r"[A-Za-z0-9_.:-]{1,128}")


@dataclass(frozen=True)
class Published:
    """An accepted message. `payload` is what a receiver would parse, so a date in it has become text."""

    tenant: str
    event_type: str
    payload: Any
    tags: list[str] = field(default_factory=list)
    ordering_key: str | None = None
    idempotency_key: str = field(default="", compare=False)
    traceparent: str | None = field(default=None, compare=False)
    id: str = field(default_factory=lambda: f"msg_{uuid.uuid4().hex}", compare=False)


class FakeWebhooks:
    """A fake service that supports `publish` and `publish_batch`, and collects the accepted messages in `published`.

    `client` and `async_client` are real clients that are connected to the fake. The fake checks tenant names, event
    types and idempotency keys as the service does. While `down` is true, it answers every call with 503.
    """

    def __init__(self) -> None:
        self.published: list[Published] = []
        self.down = False
        self._lock = threading.Lock()
        transport = httpx.MockTransport(self._answer)
        self.client = Client("http://webhooks.invalid", "whk_fake", retries=0, transport=transport)
        self.async_client = AsyncClient("http://webhooks.invalid", "whk_fake", retries=0, transport=transport)

    def _answer(self, request: httpx.Request) -> httpx.Response:
        route = _ROUTE.fullmatch(request.url.path)
        if not route or request.method != "POST":
            raise NotImplementedError(f"FakeWebhooks only publishes; it has no {request.method} {request.url.path}.")
        body = json.loads(request.content)
        try:
            if self.down:
                raise ApiError(503, "unavailable", "FakeWebhooks is down.")
            if route["tenant"]:
                entry = body | {"tenant": route["tenant"], "idempotency_key": request.headers["Idempotency-Key"]}
                entry["traceparent"] = request.headers.get("traceparent")
                answer = self._publish([entry], in_batch=False)[0]
            else:
                answer = {"data": self._publish(body["messages"], in_batch=True)}
        except ApiError as error:
            return httpx.Response(error.status, json=vars(error))
        return httpx.Response(202, content=encode(answer))

    def _publish(self, entries: list[dict[str, Any]], *, in_batch: bool) -> list[dict[str, Any]]:
        with self._lock:
            known = {(message.tenant, message.idempotency_key): message for message in self.published}
            new, accepted = [], []
            for position, entry in enumerate(entries):
                index = position if in_batch else None
                entry.update({name: _name(entry, name, index) for name in ("tenant", "event_type")})
                message = Published(**entry)
                first = known.setdefault((message.tenant, message.idempotency_key), message)
                if first is message:
                    new.append(message)
                elif (first.event_type, encode(first.payload)) != (message.event_type, encode(message.payload)):
                    where = f"messages[{index}].idempotency_key" if in_batch else "Idempotency-Key"
                    detail = f"{where}: it was used for another event type or payload."
                    raise ApiError(409, "idempotency_conflict", detail, where, index)
                accepted.append(first)
            self.published += new
        rest = {"created_at": datetime.now(UTC), "payload_pruned": False, "deliveries": []}
        return [vars(message) | rest for message in accepted]


def _name(entry: dict[str, Any], name: str, index: int | None) -> str:
    if _NAME.fullmatch(text := entry[name].strip()):
        return text
    where = name if index is None else f"messages[{index}].{name}"
    raise ApiError(422, "invalid", f"{where}: {text!r} must be 1 to 128 letters, digits or _ - . :", where, index)
