"""How much one worker process may have in flight."""

import resource
from copy import copy

from ..settings import Settings

_PAYLOAD_BYTES = 256 << 20
_SMALL_PAYLOAD = 16 << 10  # bounded well enough by their number
_RESERVED_FILES = 128

# The part of the whole that may be in use when one more request starts. Endpoints that hang cannot take what
# healthy ones need, and no endpoint takes another's first request.
_FOR_A_FIRST, _FOR_THE_HEALTHY, _FOR_THE_REST = 1.0, 0.75, 0.25


def socket_budget(settings: Settings) -> int:
    """Requests in flight. As many connections again may be idle, so it is at most half the open-file limit."""
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return max(1, min(settings.max_in_flight, (files - _RESERVED_FILES) // 2))


class Capacity:
    def __init__(self, per_endpoint: int, requests: int) -> None:
        self._per_endpoint = per_endpoint
        self._requests = requests
        self._open: dict[str, int] = {}
        self._healthy: set[str] = set()
        self._bytes = 0
        self.in_flight = 0

    def draft(self) -> "Capacity":
        """A copy to take from, which replaces this one only if the claim commits."""
        draft = copy(self)
        draft._open = self._open.copy()
        return draft

    def is_busy(self, endpoint_id: str) -> bool:
        return endpoint_id in self._open

    def room(self, endpoint_id: str) -> int:
        """At most this many more requests; `take` has the last word."""
        taken = self._open.get(endpoint_id, 0)
        first = not taken and self.in_flight < self._requests
        shared = int(self._requests * self._share(endpoint_id)) - self.in_flight
        return max(int(first), min(self._per_endpoint - taken, shared))

    def take(self, endpoint_id: str, size: int) -> bool:
        taken = self._open.get(endpoint_id, 0)
        share = self._share(endpoint_id) if taken else _FOR_A_FIRST
        if taken >= self._per_endpoint or self.in_flight >= self._requests * share:
            return False
        if size > _SMALL_PAYLOAD and self._bytes + size > _PAYLOAD_BYTES * share:
            return False
        self._open[endpoint_id] = taken + 1
        self._bytes += size
        self.in_flight += 1
        return True

    def release(self, endpoint_id: str, size: int, *, accepted: bool) -> None:
        if left := self._open.pop(endpoint_id) - 1:
            self._open[endpoint_id] = left
        self._bytes -= size
        self.in_flight -= 1
        (self._healthy.add if accepted else self._healthy.discard)(endpoint_id)

    def _share(self, endpoint_id: str) -> float:
        return _FOR_THE_HEALTHY if endpoint_id in self._healthy else _FOR_THE_REST
