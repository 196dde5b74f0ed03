"""An in-memory fake of the service, for testing an application that publishes events or pulls them."""

import base64
import hmac
import json
import re
import threading
import time
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import httpx

from .clients import AsyncClient, Client
from .encoding import encode
from .errors import ApiError
from .pulling.consumers import AsyncConsumer, Consumer

__all__ = ["FakeWebhooks", "Published"]

_URL = "http://webhooks.invalid"
_SIGNING_KEY = b"a key that signs only fake webhooks"
_ROUTE = re.compile(r"/api/v1/(?:messages/batch|tenants/(?P<tenant>[^/]+)/messages)|/pull/(?P<pull>messages|results)")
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


class _EndingConsumer(Consumer):
    listen = Consumer.drain


class _EndingAsyncConsumer(AsyncConsumer):
    listen = AsyncConsumer.drain


class FakeWebhooks:
    """A fake service that supports `publish` and `publish_batch`, and collects the accepted messages in `published`.

    `client` and `async_client` are real clients that are connected to the fake. The fake checks tenant names, event
    types and idempotency keys as the service does. While `down` is true, it answers every call with 503.

    The fake also has one pull endpoint, which hands out every published message once, signed with `secret`. `results`
    has the status code that was reported for each message id.
    """

    secret = f"whsec_{base64.b64encode(_SIGNING_KEY).decode()}"

    def __init__(self) -> None:
        self.published: list[Published] = []
        self.results: dict[str, int] = {}
        self.down = False
        self._lock = threading.Lock()
        self._pulled: set[str] = set()  # These are message ids, which also serve as receipts.
        self._options: dict[str, Any] = {"retries": 0, "transport": httpx.MockTransport(self._answer)}
        self.client = Client(_URL, "whk_fake", **self._options)
        self.async_client = AsyncClient(_URL, "whk_fake", **self._options)

    def consumer(self) -> Consumer:
        """Return a new consumer. Its `listen` ends when nothing is left, so that a test of an endless loop ends too."""
        return _EndingConsumer(_URL, "whp_fake", **self._options)

    def async_consumer(self) -> AsyncConsumer:
        return _EndingAsyncConsumer(_URL, "whp_fake", **self._options)

    def _answer(self, request: httpx.Request) -> httpx.Response:
        route = _ROUTE.fullmatch(request.url.path)
        if not route or request.method != "POST":
            call = f"{request.method} {request.url.path}"
            raise NotImplementedError(f"FakeWebhooks only publishes and pulls; it has no {call}.")
        body = json.loads(request.content)
        try:
            if self.down:
                raise ApiError(503, "unavailable", "FakeWebhooks is down.")
            if route["pull"] == "messages":
                return httpx.Response(200, content=encode({"data": self._pull(body["limit"])}))
            if route["pull"] == "results":
                return httpx.Response(200, content=encode(self._record(body["results"])))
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

    def _pull(self, limit: int) -> list[dict[str, Any]]:
        with self._lock:
            messages = [message for message in self.published if message.id not in self._pulled][:limit]
            self._pulled.update(message.id for message in messages)
        return [_as_pulled(message) for message in messages]

    def _record(self, results: list[dict[str, Any]]) -> dict[str, int]:
        with self._lock:
            before = len(self.results)
            for result in results:
                if result["receipt"] in self._pulled:
                    self.results.setdefault(result["receipt"], result["status_code"])
            recorded = len(self.results) - before
        return {"recorded": recorded, "stale": len(results) - recorded}


def _as_pulled(message: Published) -> dict[str, Any]:
    body, timestamp = encode(message.payload).decode(), str(int(time.time()))
    signature = hmac.digest(_SIGNING_KEY, f"{message.id}.{timestamp}.{body}".encode(), "sha256")
    headers = {
        "content-type": "application/json",
        "webhook-id": message.id,
        "webhook-timestamp": timestamp,
        "webhook-event-type": message.event_type,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    ids = {"receipt": message.id, "message_id": message.id}
    return ids | {"event_type": message.event_type, "headers": headers, "body": body}


def _name(entry: dict[str, Any], name: str, index: int | None) -> str:
    if _NAME.fullmatch(text := entry[name].strip()):
        return text
    where = name if index is None else f"messages[{index}].{name}"
    raise ApiError(422, "invalid", f"{where}: {text!r} must be 1 to 128 letters, digits or _ - . :", where, index)
