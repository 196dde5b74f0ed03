"""The demo's fictional customers: how their receivers behave, and which messages are published for them."""

import random
import time

import msgspec

from ...db.store import Store, Transaction
from ...endpoints import creating
from ...publishing import publisher
from ...values.names import SYSTEM_TENANT
from ...values.times import rfc3339
from .local_receiver import Incoming, Reply

OUTAGE_MINUTES = 2
RESTART_SECONDS, _RESTART_EVERY = 18, 75

# Each entry is a tenant, the path of its receiver, and the endpoint's description.
_ENDPOINTS = (
    ("bookshop", "healthy", "Order system (healthy)"),
    ("bookshop", "slow", "Accounting export (slow)"),
    ("bike-rental", "flaky", "Booking app (flaky)"),
    ("flower-shop", "healing", "Order sync (restarts, and heals by itself)"),
    ("coffee-roaster", "down", "Shop backend (down at first)"),
)
_TENANTS = sorted({tenant for tenant, _, _ in _ENDPOINTS})
_EVENT_TYPES = ("invoice.created", "invoice.paid", "invoice.payment_failed", "order.placed", "order.shipped")
_OPENING_BURST = 60
_PER_SECOND = 4

_OK = Reply(200, '{"received": true}', {"Content-Type": "application/json"})
_FLAKY_REPLIES = (
    Reply(500, "Internal Server Error: deadlock detected"),
    Reply(502, "<html><body><h1>502 Bad Gateway</h1></body></html>", {"Content-Type": "text/html"}),
    Reply(429, "Too many requests", {"Retry-After": "2"}),
)


class DemoCustomers:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._began = time.monotonic()
        self._first_request: float | None = None
        self._published = 0

    def create_endpoints(self, tx: Transaction, origin: str) -> None:
        for tenant, receiver, description in _ENDPOINTS:
            creating.create_endpoint(tx, tenant, url=f"{origin}/{receiver}", description=description)
        creating.create_endpoint(
            tx, SYSTEM_TENANT, url=f"{origin}/pager", description="Pager", event_types=["endpoint.*"]
        )

    def answer(self, incoming: Incoming) -> Reply:
        match incoming.target:
            case "/flaky" if random.random() < 0.25:
                return random.choice(_FLAKY_REPLIES)
            case "/slow":
                time.sleep(random.uniform(0.8, 3.3))  # This sometimes exceeds the demo's timeout.
            case "/healing" if self._is_restarting():
                return Reply(503, "Service Unavailable: restarting")
            case "/down" if time.monotonic() < self._began + OUTAGE_MINUTES * 60:
                return Reply(503, "Service Unavailable: no healthy upstream")
        return _OK

    def _is_restarting(self) -> bool:
        # Time is counted from the receiver's first request, so that the first restart is visible even if the demo
        # starts slowly.
        self._first_request = self._first_request or time.monotonic()
        return (time.monotonic() - self._first_request) % _RESTART_EVERY < RESTART_SECONDS

    def publish_due_messages(self) -> None:
        """Publish the messages that have become due. The rate is constant, however often this method is called."""
        wanted = _OPENING_BURST + int((time.monotonic() - self._began) * _PER_SECOND)
        numbers, self._published = range(self._published, wanted)[-_OPENING_BURST:], wanted
        if numbers:
            with self._store.write() as tx:
                publisher.publish_batch(tx, [_message(number, rfc3339(tx.now)) for number in numbers])


def _message(number: int, timestamp: str) -> publisher.NewMessage:
    event_type = random.choice(_EVENT_TYPES)
    data = {"number": 1000 + number, "total_cents": random.randrange(500, 40_000), "currency": "EUR"}
    payload = msgspec.json.encode({"type": event_type, "timestamp": timestamp, "data": data})
    return publisher.NewMessage(_TENANTS[number % len(_TENANTS)], event_type, payload)
