"""Producers that keep publishing through any fault, and endpoints that keep count."""

import hashlib
import itertools
import json
import math
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import httpx

from tests.support.api import TENANT, Api
from tests.support.receiver import Exchange, Receiver, respond

ACCEPT, REFUSE = respond(200), respond(503)
JSON = {"Content-Type": "application/json"}


def payload(number: int) -> dict:
    """1 KB that no other message has."""
    return {"number": number, "filler": hashlib.sha256(b"%d" % number).hexdigest() * 16}


class Endpoints:
    """They take a moment, so that a fault finds requests in flight, and they refuse every tenth message once."""

    def __init__(self, api: Api, receiver: Receiver, per_event_type: int):
        self.receiver = receiver
        self.paths: dict[str, str] = {}  # By endpoint id.
        self.subscribed: dict[str, list[str]] = {}  # Paths, by event type.
        self.taken = Counter()  # How often each (path, webhook-id) was answered 200.
        self._api = api
        self._per_event_type = per_event_type
        self._refused = set()
        self._lock = threading.Lock()

    def for_new_event_type(self) -> str:
        event_type = f"round.{len(self.subscribed)}"
        self.subscribed[event_type] = [f"/{event_type}/{number}" for number in range(self._per_event_type)]
        for path in self.subscribed[event_type]:
            endpoint = self._api.create_endpoint(self.receiver.script(path, self._answer), event_types=[event_type])
            self.paths[endpoint["id"]] = path
        return event_type

    def _answer(self, exchange: Exchange) -> bool:
        request = exchange.request
        key = request.path, request.headers["webhook-id"]
        with self._lock:
            if refuse := request.json()["number"] % 10 == 0 and key not in self._refused:
                self._refused.add(key)
            else:
                self.taken[key] += 1
        exchange.closing.wait(0.05)
        return (REFUSE if refuse else ACCEPT)(exchange)


class Published(NamedTuple):
    event_type: str
    number: int


class Producers:
    """Publish for the length of a `with` block: one thread single messages, the other batches.

    Like careful producers, they repeat a call that got no answer or a 503, under the same idempotency keys.
    """

    def __init__(self, api: Api, event_type: str, batch: int):
        self.event_type = event_type
        self.accepted: dict[str, Published] = {}  # By message id.
        self.answers = Counter()  # By status code; None for a call that got no answer.
        self.surprises: list[str] = []
        self.batches_until = math.inf  # With so many messages accepted, only the single ones go on.
        self._api = api
        self._sizes = (1, batch)
        self._numbers = itertools.count()
        self._stop = threading.Event()
        self._lock = threading.Lock()

    def __enter__(self):
        self._threads = ThreadPoolExecutor()
        self._runs = [self._threads.submit(self._run, size) for size in self._sizes]
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._threads.shutdown()
        for run in self._runs:
            run.result()

    def _run(self, size: int) -> None:
        pause = 0.1
        while not self._stop.wait(pause):
            if size > 1 and len(self.accepted) >= self.batches_until:
                continue
            messages = [Published(self.event_type, next(self._numbers)) for _ in range(size)]
            began = time.monotonic()
            while not self._publish(messages) and not self._stop.wait(0.1):
                pass
            # Less on a slow machine, where the load would otherwise starve the faults.
            pause = min(max(0.1, 3 * (time.monotonic() - began)), 0.5)

    def _publish(self, messages: list[Published]) -> bool:
        try:
            response = self._post(messages)
        except httpx.TransportError:
            response = None
        with self._lock:
            self.answers[response and response.status_code] += 1
            if response is None or response.status_code == 503:
                return False
            if response.status_code != 202:
                self.surprises.append(f"{response.status_code} {response.text}")
                return False
            answer = response.json()
            self.accepted.update(
                zip((message["id"] for message in answer.get("data", [answer])), messages, strict=True)
            )
            return True

    def _post(self, messages: list[Published]) -> httpx.Response:
        bodies = [{"event_type": event_type, "payload": payload(number)} for event_type, number in messages]
        if len(messages) == 1:
            headers = {"Idempotency-Key": str(messages[0].number), **JSON}
            return self._api.post(f"/tenants/{TENANT}/messages", content=json.dumps(bodies[0]), headers=headers)
        for body, message in zip(bodies, messages, strict=True):
            body.update(tenant=TENANT, idempotency_key=str(message.number))
        return self._api.post("/messages/batch", content=json.dumps({"messages": bodies}), headers=JSON)
