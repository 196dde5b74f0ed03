"""A queue that is fair to tenants."""

from collections import Counter, OrderedDict
from collections.abc import Callable, KeysView

from ..queue.due import DueEndpoint

_Waiting = OrderedDict[str, DueEndpoint]


class Turns:
    """Endpoints that wait for room. Tenants take turns, one endpoint each, however many they have waiting.

    An endpoint that was never tried goes before its tenant's others, and a tenant that arrives with one goes first.
    """

    def __init__(self) -> None:
        self._by_tenant: dict[str, tuple[_Waiting, _Waiting]] = {}  # the untried, then the others
        self._newcomers: OrderedDict[str, None] = OrderedDict()
        self._rotation: OrderedDict[str, None] = OrderedDict()
        self._count = 0

    def __len__(self) -> int:
        return self._count

    @property
    def tenants(self) -> KeysView[str]:
        return self._by_tenant.keys()

    def add(self, endpoint: DueEndpoint) -> None:
        """One that waits already keeps its place."""
        is_untried = endpoint.prompt is None
        if endpoint.tenant not in self._by_tenant:
            self._by_tenant[endpoint.tenant] = OrderedDict(), OrderedDict()
            (self._newcomers if is_untried else self._rotation)[endpoint.tenant] = None
        untried, others = self._by_tenant[endpoint.tenant]
        right, wrong = (untried, others) if is_untried else (others, untried)
        self._count += not (wrong.pop(endpoint.id, None) or endpoint.id in right)
        right[endpoint.id] = endpoint

    def discard(self, endpoint: DueEndpoint) -> None:
        if waiting := self._by_tenant.get(endpoint.tenant):
            untried, others = waiting
            self._count -= bool(untried.pop(endpoint.id, None) or others.pop(endpoint.id, None))
            if not untried and not others:
                del self._by_tenant[endpoint.tenant]
                self._newcomers.pop(endpoint.tenant, None)
                self._rotation.pop(endpoint.tenant, None)

    def take(self, most: int, tenant_room: Callable[[DueEndpoint], int]) -> list[DueEndpoint]:
        """Remove and return the next endpoints. A tenant that has no room is passed over, and keeps its turn."""
        taken: list[DueEndpoint] = []
        taken_of: Counter[str] = Counter()
        passed_over = []
        while len(taken) < most and (tenants := self._newcomers or self._rotation):
            tenant, _ = tenants.popitem(last=False)
            untried, others = self._by_tenant[tenant]
            endpoint = next(iter((untried or others).values()))
            if tenant_room(endpoint) > taken_of[tenant]:
                taken.append(endpoint)
                taken_of[tenant] += 1
                self._rotation[tenant] = None
                self.discard(endpoint)
            else:
                passed_over.append((tenants, tenant))
        for tenants, tenant in reversed(passed_over):
            tenants[tenant] = None
            tenants.move_to_end(tenant, last=False)
        return taken
