"""How much one worker process may have in flight, and how that room is shared out."""

import contextlib
from collections import Counter, OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

import msgspec

from ..queue.due import DueEndpoint
from ..sending.claim import PROMPT_WITHIN, Content, Payload, Slot

_PAYLOAD_BYTES = 256 << 20
_SMALL_PAYLOAD = 16 << 10  # not counted: their number bounds them well enough


@dataclass(frozen=True, slots=True)
class _Limit:
    requests: int
    bytes: int


class _Usage:
    """The requests and the bytes of some slots. A payload counts once, however many of them carry it."""

    def __init__(self) -> None:
        self.requests = 0
        self.bytes = 0
        self.carriers: dict[Payload, int] = {}

    def room(self, limit: _Limit, payload: Payload | None = None) -> int:
        if payload and payload not in self.carriers and self.bytes + payload.size > limit.bytes:
            return 0
        return limit.requests - self.requests

    def count(self, slot: Slot, change: int) -> None:
        self.requests += change
        if payload := slot.payload:
            before = self.carriers.pop(payload, 0)
            if after := before + change:
                self.carriers[payload] = after
            self.bytes += payload.size * (bool(after) - bool(before))


class Capacity:
    """Counts a worker's open requests and says who may start another.

    Slow endpoints together get half of the room, so the other half is always there for prompt ones. A tenant gets
    half while others wait. Some of each part is kept back, so that a tenant who comes late need not wait at all.
    """

    def __init__(self, per_endpoint: int, requests: int) -> None:
        self.contended = False  # whether more than one tenant waits for room
        self.payloads: dict[Payload, Content] = {}  # those that count, so that requests really share them
        self._per_endpoint = per_endpoint
        self._whole, self._lone_tenant, self._half, self._further_slow = (
            _Limit(int(requests * share) or 1, int(_PAYLOAD_BYTES * share)) for share in (1, 3 / 4, 1 / 2, 3 / 8)
        )
        self._all, self._slow = _Usage(), _Usage()
        self._by_tenant: dict[str, _Usage] = {}
        self._slow_by_tenant: Counter[str] = Counter()
        self._by_endpoint: Counter[str] = Counter()
        self._overdue_by_endpoint: Counter[str] = Counter()
        self._not_overdue: OrderedDict[Slot, None] = OrderedDict()
        self._tentative: list[Slot] = []
        self._rendering: set[Slot] = set()  # which count for the largest output that a template may make

    @property
    def in_flight(self) -> int:
        return self._all.requests

    @property
    def slow_in_flight(self) -> int:
        return self._slow.requests

    def is_slow(self, endpoint: DueEndpoint) -> bool:
        return not endpoint.prompt or endpoint.id in self._overdue_by_endpoint

    def endpoint_room(self, endpoint_id: str) -> int:
        return self._per_endpoint - self._by_endpoint.get(endpoint_id, 0)

    def shared_room(self, *, slow: bool) -> int:
        """How many more requests all tenants together may start."""
        free = self._all.room(self._whole)
        return min(free, self._slow.room(self._half)) if slow else free

    def tenant_room(self, endpoint: DueEndpoint, payload: Payload | None = None) -> int:
        """How many more requests its tenant may start to endpoints of its kind; 0 if `payload` does not fit."""
        large = payload if payload and payload.size > _SMALL_PAYLOAD else None
        room = self._all.room(self._whole, large)
        if own := self._by_tenant.get(endpoint.tenant):
            room = min(room, own.room(self._half if self.contended else self._lone_tenant, large))
        if self.is_slow(endpoint):
            has_some = endpoint.tenant in self._slow_by_tenant
            room = min(room, self._slow.room(self._further_slow if has_some else self._half, large))
        return max(room, 0)

    def take(self, endpoint: DueEndpoint, payload: Payload, now: datetime) -> Slot | None:
        if self.endpoint_room(endpoint.id) <= 0 or not self.tenant_room(endpoint, payload):
            return None
        counted = payload if payload.size > _SMALL_PAYLOAD else None
        slot = Slot(endpoint.id, endpoint.tenant, counted, now, slow=self.is_slow(endpoint))
        self._count(slot, +1)
        self._not_overdue[slot] = None
        self._tentative.append(slot)
        if counted and counted.delivery_id:
            self._rendering.add(slot)
        return slot

    def release(self, slot: Slot) -> None:
        self._count(slot, -1)
        self._not_overdue.pop(slot, None)
        self._rendering.discard(slot)
        if slot.payload and slot.payload not in self._all.carriers:
            self.payloads.pop(slot.payload, None)

    def note_outputs(self) -> bool:
        """Requests whose template has been rendered count for just its output. Returns whether there were any."""
        done = [(slot, slot.payload, slot.rendered) for slot in self._rendering if slot.rendered is not None]
        for slot, reserved, size in done:
            assert reserved
            self._rendering.remove(slot)
            self.payloads.pop(reserved, None)
            self._count(slot, -1)
            slot.payload = msgspec.structs.replace(reserved, size=size) if size > _SMALL_PAYLOAD else None
            self._count(slot, +1)
        return bool(done)

    @contextlib.contextmanager
    def tentatively(self) -> Iterator[None]:
        """What is taken inside is given back if the block fails."""
        self._tentative = []
        try:
            yield
        except BaseException:
            for slot in self._tentative:
                self.release(slot)
            raise

    def note_overdue(self, now: datetime) -> set[str]:
        """Requests that have been open too long count against the slow half. Returns their endpoints, now slow."""
        endpoint_ids = set()
        while self._not_overdue and now - (slot := next(iter(self._not_overdue))).taken_at > PROMPT_WITHIN:
            del self._not_overdue[slot]
            self._count(slot, -1)
            slot.slow = slot.overdue = True
            self._count(slot, +1)
            endpoint_ids.add(slot.endpoint_id)
        return endpoint_ids

    def _count(self, slot: Slot, change: int) -> None:
        self._all.count(slot, change)
        if (own := self._by_tenant.get(slot.tenant)) is None:
            own = self._by_tenant[slot.tenant] = _Usage()
        own.count(slot, change)
        if not own.requests:
            del self._by_tenant[slot.tenant]
        _add(self._by_endpoint, slot.endpoint_id, change)
        if slot.slow:
            self._slow.count(slot, change)
            _add(self._slow_by_tenant, slot.tenant, change)
        if slot.overdue:
            _add(self._overdue_by_endpoint, slot.endpoint_id, change)


def _add(counts: Counter[str], key: str, change: int) -> None:
    """Leaves no zero behind, so that `in` means "has some"."""
    if total := counts.pop(key, 0) + change:
        counts[key] = total
