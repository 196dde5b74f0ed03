"""Limits the requests and the payload bytes that a worker process has in flight, and shares them among tenants."""

import contextlib
from collections import Counter, OrderedDict
from collections.abc import Hashable, Iterator
from datetime import datetime
from typing import Any

import msgspec

from ..queue.due import DueEndpoint
from ..sending.claim import FAST_WITHIN, Content, Payload, Slot

_PAYLOAD_BYTES = 256 << 20
_SMALL_PAYLOAD = 16 << 10  # Payloads up to this size are not counted. The limit on requests bounds them well enough.

# A group of open requests that has a limit, such as `("tenant", "acme")`.
_Group = tuple[str, str]
_ALL, _SLOW = ("all", ""), ("slow", "")


class Capacity:
    """Counts a worker's open requests, and says which endpoints may start another.

    Slow endpoints together get half of the slots, so the other half is always there for fast endpoints. The last
    quarter of that half is only for tenants with no slow request open. One tenant gets half of all slots while other
    tenants wait, and otherwise three quarters. So a tenant that comes late finds a free slot at once. The same shares
    apply to the bytes of payloads, and a payload counts once however many requests carry it.
    """

    def __init__(self, per_endpoint: int, requests: int) -> None:
        self.contended = False  # Whether more than one tenant is waiting for a slot.
        self.payloads: dict[Payload, Content] = {}  # The large payloads in flight, so that requests share one copy.
        self._per_endpoint, self._limit = per_endpoint, requests
        self._requests, self._bytes = Counter[_Group](), Counter[_Group]()
        self._carriers = Counter[tuple[_Group, Payload]]()  # How many of a group's requests carry a payload.
        self._not_overdue: OrderedDict[Slot, None] = OrderedDict()  # Oldest first.
        self._tentative: list[Slot] = []
        self._rendering: set[Slot] = set()  # Each counts for the largest output that a template may have.

    @property
    def in_flight(self) -> int:
        return self._requests.get(_ALL, 0)

    @property
    def slow_in_flight(self) -> int:
        return self._requests.get(_SLOW, 0)

    def is_slow(self, endpoint: DueEndpoint) -> bool:
        return not endpoint.fast or ("overdue", endpoint.id) in self._requests

    def is_untried(self, endpoint: DueEndpoint) -> bool:
        return endpoint.fast is None and ("endpoint", endpoint.id) not in self._requests

    def endpoint_slots(self, endpoint_id: str) -> int:
        """Return how many more requests this endpoint may have open."""
        return self._per_endpoint - self._requests.get(("endpoint", endpoint_id), 0)

    def shared_slots(self, *, slow: bool) -> int:
        """Return how many more requests all tenants together may start, to slow endpoints or to fast ones."""
        return min(self._free(_ALL, 1), self._free(_SLOW, 1 / 2)) if slow else self._free(_ALL, 1)

    def tenant_slots(self, endpoint: DueEndpoint, payload: Payload | None = None) -> int:
        """Return how many more requests the tenant may start to such endpoints, or 0 if `payload` is too big."""
        free = self._free(_ALL, 1, large := _if_large(payload))
        if (tenant := ("tenant", endpoint.tenant)) in self._requests:
            free = min(free, self._free(tenant, 1 / 2 if self.contended else 3 / 4, large))
        if self.is_slow(endpoint):
            free = min(free, self._free(_SLOW, 3 / 8 if ("slow", endpoint.tenant) in self._requests else 1 / 2, large))
        return max(free, 0)

    def take(self, endpoint: DueEndpoint, payload: Payload, now: datetime) -> Slot | None:
        """Take a slot for one request, or return None if a limit forbids it."""
        if self.endpoint_slots(endpoint.id) <= 0 or not self.tenant_slots(endpoint, payload):
            return None
        slot = Slot(endpoint.id, endpoint.tenant, _if_large(payload), now, slow=self.is_slow(endpoint))
        self._count(slot, +1)
        self._not_overdue[slot] = None
        self._tentative.append(slot)
        if slot.payload and slot.payload.delivery_id:
            self._rendering.add(slot)
        return slot

    def release(self, slot: Slot) -> None:
        self._count(slot, -1)
        self._not_overdue.pop(slot, None)
        self._rendering.discard(slot)
        if slot.payload and (_ALL, slot.payload) not in self._carriers:
            self.payloads.pop(slot.payload, None)

    @contextlib.contextmanager
    def tentatively(self) -> Iterator[None]:
        """Release the slots that the block takes, if the block raises."""
        self._tentative = []
        try:
            yield
        except BaseException:
            for slot in self._tentative:
                self.release(slot)
            raise

    def count_rendered_sizes(self) -> bool:
        """Count each request whose template has been rendered at its real size. Return whether there were any."""
        rendered = [(s, s.payload, s.rendered) for s in self._rendering if s.payload and s.rendered is not None]
        for slot, reserved, size in rendered:
            self._rendering.remove(slot)
            self.payloads.pop(reserved, None)
            self._count(slot, -1)
            slot.payload = _if_large(msgspec.structs.replace(reserved, size=size))
            self._count(slot, +1)
        return bool(rendered)

    def mark_overdue(self, now: datetime) -> set[str]:
        """Count the requests that have been open for too long as slow, and return the ids of their endpoints."""
        endpoint_ids = set()
        while self._not_overdue and now - (slot := next(iter(self._not_overdue))).taken_at > FAST_WITHIN:
            del self._not_overdue[slot]
            self._count(slot, -1)
            slot.slow = slot.overdue = True
            self._count(slot, +1)
            endpoint_ids.add(slot.endpoint_id)
        return endpoint_ids

    def _free(self, group: _Group, share: float, payload: Payload | None = None) -> int:
        is_new = payload and (group, payload) not in self._carriers
        if payload and is_new and self._bytes[group] + payload.size > _PAYLOAD_BYTES * share:
            return 0
        return (int(self._limit * share) or 1) - self._requests.get(group, 0)

    def _count(self, slot: Slot, change: int) -> None:
        groups = [_ALL, ("tenant", slot.tenant), ("endpoint", slot.endpoint_id)]
        if slot.slow:
            groups += [_SLOW, ("slow", slot.tenant), *([("overdue", slot.endpoint_id)] if slot.overdue else [])]
        for group in groups:
            _add(self._requests, group, change)
            # A payload's bytes are added for the first request that carries it, and removed with the last.
            if slot.payload and _add(self._carriers, (group, slot.payload), change) == max(change, 0):
                _add(self._bytes, group, change * slot.payload.size)


def _if_large(payload: Payload | None) -> Payload | None:
    return payload if payload and payload.size > _SMALL_PAYLOAD else None


def _add(counts: Counter[Any], key: Hashable, change: int) -> int:
    """Change a count and return it. A count of zero is removed, so that `in` tells whether there are any."""
    if total := counts.pop(key, 0) + change:
        counts[key] = total
    return total
