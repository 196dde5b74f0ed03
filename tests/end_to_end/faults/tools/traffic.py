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
from tests.support.network.receiver import Exchange, Receiver, respond
from tests.support.waiting import wait_for

ACCEPT, REFUSE = respond(200), respond(503)
KEYS_PER_PRODUCER = 11
PATIENCE = 300  # Seconds. Several runs may share a small machine.
JSON = {"Content-Type": "application/json"}


def payload(number: int) -> dict:
    """1 KB that no other message has."""
    return {"number": number, "filler": hashlib.sha256(b"%d" % number).hexdigest() * 16}


class PatientApi(Api):
    """Between two faults a call can still meet a connection that the first one spoiled, or a machine that is busy."""

    def request(self, *arguments, **options) -> httpx.Response:
        def answered() -> httpx.Response | None:
            response = Api.request(self, *arguments, **options)
            return None if response.status_code == 503 else response

        return wait_for(answered, "an answer other than 503", PATIENCE, every=0.5)


class Event(NamedTuple):
    """A request has come in, or else is about to be answered 200."""

    number: int
    message: str
    taken: bool


class Endpoints:
    """They take a moment, so that a fault finds requests in flight, and they refuse every tenth message once.

    Every second one is ordered. Pull endpoints, if there are any, take every event type.
    """

    def __init__(self, api: Api, receiver: Receiver, per_event_type: int, tenant: str = TENANT):
        self.receiver = receiver
        self.tenant = tenant
        self.down = False
        self.reached: set[str] = set()  # The paths that have taken something.
        self.paths: dict[str, str] = {}  # By endpoint id.
        self.subscribed: dict[str, list[str]] = {}  # Paths, by event type.
        self.pulled: list[str] = []  # The paths that get the deliveries of pull endpoints.
        self.taken = Counter()  # How often each (path, webhook-id) was answered 200.
        self.in_order: dict[str, list[Event]] = {}  # What each ordered endpoint saw, by path.
        self._api = api
        self._per_event_type = per_event_type
        self._refused = set()
        self._lock = threading.Lock()

    def for_new_event_type(self) -> str:
        event_type = f"round.{len(self.subscribed)}"
        self.subscribed[event_type] = [f"/{self.tenant}/{event_type}/{n}" for n in range(self._per_event_type)]
        self.in_order.update({path: [] for path in self.subscribed[event_type][1::2]})
        for path in self.subscribed[event_type]:
            url = self.receiver.script(path, self._answer)
            endpoint = self._api.create_endpoint(
                url, self.tenant, event_types=[event_type], ordered=path in self.in_order
            )
            self.paths[endpoint["id"]] = path
        return event_type

    def add_pull_endpoint(self, name: str, *, ordered: bool) -> tuple[str, str]:
        """Return its pull token, and the URL to which its deliveries must be passed on."""
        path = f"/{self.tenant}/pulled/{name}"
        endpoint = self._api.call("POST", f"/tenants/{self.tenant}/endpoints", {"kind": "pull", "ordered": ordered})
        self.paths[endpoint["id"]] = path
        self.pulled.append(path)
        if ordered:
            self.in_order[path] = []
        return endpoint["pull_token"], self.receiver.script(path, self._answer)

    def _answer(self, exchange: Exchange) -> bool:
        request = exchange.request
        path, message = key = request.path, request.headers["webhook-id"]
        number, events = request.json()["number"], self.in_order.get(path, [])
        with self._lock:
            if refuse := self.down or (number % 10 == 0 and key not in self._refused):
                self._refused.add(key)
            else:
                self.taken[key] += 1
                self.reached.add(path)
            events.append(Event(number, message, taken=False))
        # A consumer handles one delivery at a time, and would not keep up with the longer pause.
        exchange.closing.wait(0.01 if path in self.pulled else 0.05)
        if refuse:
            return REFUSE(exchange)
        events.append(Event(number, message, taken=True))
        return ACCEPT(exchange)


class Published(NamedTuple):
    event_type: str
    number: int


class Producers:
    """Publish for the length of a `with` block: one thread single messages, the other batches.

    Like careful producers, they repeat a call that got no answer or a 503, under the same idempotency keys. Each
    has ordering keys of its own, so a key's messages are published in the order of their numbers.
    """

    def __init__(self, api: Api, event_type: str, batch: int, tenant: str = TENANT):
        self.event_type = event_type
        self.tenant = tenant
        self.accepted: dict[str, Published] = {}  # By message id.
        self.ordering_keys: dict[int, str] = {}  # By number.
        self.answers = Counter()  # By status code; None for a call that got no answer.
        self.surprises: list[str] = []
        self.retracted: set[str] = set()  # The ids of accepted messages that must never be sent.
        self.limited = False  # Whether the tenant has a publish limit. A call that it refuses is not repeated.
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

    def publish(self, size: int) -> None:
        messages = [Published(self.event_type, next(self._numbers)) for _ in range(size)]
        # With the event type in a key, a pull endpoint's lines are as short as those of the other endpoints.
        for event_type, number in messages:
            self.ordering_keys[number] = f"{event_type}-{size}-{number % KEYS_PER_PRODUCER}"
        while not self._publish(messages) and not self._stop.wait(0.1):
            pass

    def _run(self, size: int) -> None:
        pause = 0.1
        while not self._stop.wait(pause):
            if size > 1 and len(self.accepted) >= self.batches_until:
                continue
            began = time.monotonic()
            self.publish(size)
            # Less on a slow machine, where the load would otherwise starve the faults.
            pause = min(max(0.1, 3 * (time.monotonic() - began)), 0.5)

    def _publish(self, messages: list[Published]) -> bool:
        """Return whether the call got a final answer."""
        try:
            response = self._post(messages)
        except httpx.TransportError:
            response = None
        with self._lock:
            self.answers[response and response.status_code] += 1
            if response is None or response.status_code == 503:
                return False
            if response.status_code == 429 and self.limited:
                return True
            if response.status_code != 202:
                self.surprises.append(f"{response.status_code} {response.text}")
                return False
            answer = response.json()
            self.accepted.update(
                zip((message["id"] for message in answer.get("data", [answer])), messages, strict=True)
            )
            return True

    def _post(self, messages: list[Published]) -> httpx.Response:
        bodies = [
            {"event_type": event_type, "payload": payload(number), "ordering_key": self.ordering_keys[number]}
            for event_type, number in messages
        ]
        if len(messages) == 1:
            headers = {"Idempotency-Key": str(messages[0].number), **JSON}
            return self._api.post(f"/tenants/{self.tenant}/messages", content=json.dumps(bodies[0]), headers=headers)
        for body, message in zip(bodies, messages, strict=True):
            body.update(tenant=self.tenant, idempotency_key=str(message.number))
        return self._api.post("/messages/batch", content=json.dumps({"messages": bodies}), headers=JSON)
