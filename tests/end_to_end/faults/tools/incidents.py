"""What befalls other tenants while the faults go on: an outage with its recovery, and an erasure.

Each is a generator, in which a `yield` lets one fault go by. So the faults strike in the middle of them.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator

from tests.end_to_end.faults.tools.audit import audit, is_settled
from tests.end_to_end.faults.tools.traffic import Endpoints, Producers
from tests.support.api import Api
from tests.support.network.receiver import Receiver

# Breakers open soon, and the schedule is so long that no delivery which they hold comes to its end.
SETTINGS = {"breaker_after": 2, "probe_interval": 1, "max_attempts": 1000}
MESSAGES = 44
TABLES = ("endpoints", "messages", "deliveries", "attempts")


class Incidents:
    def __init__(self, api: Api, receiver: Receiver, query: Callable[[str], list[tuple]]):
        self.ended = Counter()
        self._api, self._receiver, self._query = api, receiver, query
        self._numbers = itertools.count()
        self._running: dict[Callable, Iterator[None]] = {}
        self._recovered: list[tuple[Endpoints, Producers, dict]] = []
        self._erased: list[str] = []

    def go_on(self) -> None:
        """One step of each. One that has ended starts again with a new tenant."""
        for incident in (self._outage, self._erasure):
            if incident not in self._running:
                self._running[incident] = incident()
        self.wind_up()

    def wind_up(self) -> bool:
        """One step of those under way. Returns whether all have ended."""
        for incident, steps in list(self._running.items()):
            if next(steps, "ended"):
                del self._running[incident]
        return not self._running

    def audit(self) -> None:
        unended = [(steps.__name__, steps.gi_frame.f_lineno) for steps in self._running.values()]
        assert unended == [], "Each incident comes to its end."
        for endpoints, producers, recovery in self._recovered:
            assert recovery["queued"] == 2 * MESSAGES, f"A recovery queues each missed delivery once: {recovery}"
            audit(self._api, producers, endpoints)
        for table in TABLES:
            left = {tenant for (tenant,) in self._query(f"SELECT DISTINCT tenant FROM {table}")}
            assert left.isdisjoint(self._erased), f"An erased tenant has no {table}."

    def _new_tenant(self, kind: str, *, down: bool) -> tuple[Endpoints, Producers]:
        endpoints = Endpoints(self._api, self._receiver, 4, f"{kind}-{next(self._numbers)}")
        endpoints.down = down
        producers = Producers(self._api, endpoints.for_new_event_type(), MESSAGES, endpoints.tenant)
        producers.publish(MESSAGES)
        return endpoints, producers

    def _outage(self) -> Iterator[None]:
        """Four breakers open. Two endpoints, one of them ordered, are disabled, and need the recovery to catch up."""
        api = self._api
        endpoints, producers = self._new_tenant("outage", down=True)
        tenant, disabled = endpoints.tenant, list(endpoints.paths)[:2]
        while not all(endpoint["breaker_open"] for endpoint in api.every(f"/tenants/{tenant}/endpoints")):
            yield
        self.ended["breakers opened"] += len(endpoints.paths)
        yield
        for endpoint_id in disabled:
            api.call("POST", f"/tenants/{tenant}/endpoints/{endpoint_id}/disable")
        while not all(is_settled(api, tenant, endpoint_id=endpoint_id) for endpoint_id in disabled):
            yield
        endpoints.down = False
        for endpoint_id in disabled:
            api.call("POST", f"/tenants/{tenant}/endpoints/{endpoint_id}/enable")
        recovery = api.call("POST", "/recoveries", {"since": "2020-01-01T00:00:00Z", "tenant": tenant})
        while recovery["status"] != "finished" or not is_settled(api, tenant):
            yield
            recovery = api.call("GET", f"/recoveries/{recovery['id']}")
        self._recovered.append((endpoints, producers, recovery))
        self.ended["recoveries"] += 1

    def _erasure(self) -> Iterator[None]:
        """It starts while the tenant's deliveries are going out."""
        tenant = self._new_tenant("erased", down=False)[0].tenant
        self._api.call("DELETE", f"/tenants/{tenant}")
        while self._api.get(f"/tenants/{tenant}").status_code != 404:
            yield
        self._erased.append(tenant)
        self.ended["erasures"] += 1
