"""A waiting list of endpoints that is fair to tenants."""

from collections import Counter, OrderedDict
from collections.abc import Callable

from ..queue.due import DueEndpoint


class RoundRobin:
    """Holds endpoints that wait for a concurrency slot.

    Tenants are served in rotation, one endpoint each, however many endpoints a tenant has waiting.
    """

    def __init__(self) -> None:
        self.tenants: OrderedDict[str, OrderedDict[str, DueEndpoint]] = OrderedDict()
        self.size = 0
        # True from when no waiting tenant could get a slot, until a slot is freed or another endpoint is added.
        self.blocked = False

    @property
    def is_ready(self) -> bool:
        return bool(self.size) and not self.blocked

    def add(self, endpoint: DueEndpoint, *, urgent: bool) -> None:
        """Add an endpoint at the back. If it is waiting already, it keeps its position.

        An `urgent` endpoint goes before its tenant's other endpoints, and before all tenants if it is the only one.
        """
        waiting = self.tenants.setdefault(endpoint.tenant, OrderedDict())
        is_new = endpoint.id not in waiting
        waiting[endpoint.id], self.size, self.blocked = endpoint, self.size + is_new, False
        if urgent and is_new:
            waiting.move_to_end(endpoint.id, last=False)
            if len(waiting) == 1:
                self.tenants.move_to_end(endpoint.tenant, last=False)

    def discard(self, endpoint: DueEndpoint) -> None:
        if (waiting := self.tenants.get(endpoint.tenant)) and waiting.pop(endpoint.id, None):
            self.size -= 1
            if not waiting:
                del self.tenants[endpoint.tenant]

    def take(self, most: int, tenant_slots: Callable[[DueEndpoint], int]) -> list[DueEndpoint]:
        """Remove and return the next endpoints. A tenant with no free slot is skipped, and stays at the front."""
        taken, taken_by_tenant, skipped = list[DueEndpoint](), Counter[str](), []
        while self.tenants and len(taken) < most and not self.blocked:
            tenant, waiting = self.tenants.popitem(last=False)
            if tenant_slots(next(iter(waiting.values()))) <= taken_by_tenant[tenant]:
                skipped.append((tenant, waiting))
                continue
            taken.append(waiting.popitem(last=False)[1])
            taken_by_tenant[tenant] += 1
            if waiting:
                self.tenants[tenant] = waiting
        for tenant, waiting in reversed(skipped):
            self.tenants[tenant] = waiting
            self.tenants.move_to_end(tenant, last=False)
        self.blocked = bool(self.size) and not taken
        self.size -= len(taken)
        return taken
