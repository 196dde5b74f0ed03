"""What befalls other tenants while the faults go on: an outage with its recovery, an erasure, a bad deploy, a runaway
producer, and an endpoint that is gone.

Each is a generator, in which a `yield` lets one fault go by. So the faults strike in the middle of them.
"""

import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

from tests.end_to_end.faults.tools.audit import audit, is_settled
from tests.end_to_end.faults.tools.traffic import Endpoints, Producers
from tests.support.api import Api
from tests.support.network.mail_server import MailServer
from tests.support.network.receiver import Receiver, respond
from webhooks_admin.protocol.outcomes import SENDING_SIDE_ERRORS
from webhooks_admin.reports.situation import JUST_NOW
from webhooks_admin.values.times import to_micros

# Breakers open soon, and the schedule is so long that no delivery which they hold comes to its end.
SETTINGS = {"breaker_after": 2, "probe_interval": 1, "max_attempts": 1000}
MESSAGES = 44
PUBLISH_LIMIT = 60
TABLES = ("endpoints", "messages", "deliveries", "attempts")


class Incidents:
    def __init__(self, api: Api, receiver: Receiver, mail_server: MailServer, query: Callable[[str], list[tuple]]):
        self.ended = Counter()
        self._api, self._receiver, self._mail_server, self._query = api, receiver, mail_server, query
        self._numbers = itertools.count()
        self._running: dict[Callable, Iterator[None]] = {}
        self._recovered: list[tuple[Endpoints, Producers, dict]] = []
        self._to_audit: list[tuple[Endpoints, Producers]] = []
        self._erased: list[str] = []

    def go_on(self) -> None:
        """One step of each. One that has ended starts again with a new tenant."""
        for incident in (self._outage, self._erasure, self._bad_deploy, self._runaway_producer, self._gone_endpoint):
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
        assert unended == [], f"Each incident comes to its end: {unended}"
        for endpoints, producers, recovery in self._recovered:
            assert recovery["queued"] == 2 * MESSAGES, f"A recovery queues each missed delivery once: {recovery}"
            audit(self._api, producers, endpoints)
        for endpoints, producers in self._to_audit:
            audit(self._api, producers, endpoints)
        for table in TABLES:
            left = {tenant for (tenant,) in self._query(f"SELECT DISTINCT tenant FROM {table}")}
            assert left.isdisjoint(self._erased), f"An erased tenant has no {table}."

    def _new_tenant(self, kind: str) -> tuple[Endpoints, Producers]:
        endpoints = Endpoints(self._api, self._receiver, 4, f"{kind}-{next(self._numbers)}")
        return endpoints, Producers(self._api, endpoints.for_new_event_type(), MESSAGES, endpoints.tenant)

    def _outage(self) -> Iterator[None]:
        """Four breakers open. Two endpoints, one of them ordered, are disabled, and need the recovery to catch up."""
        api = self._api
        endpoints, producers = self._new_tenant("outage")
        endpoints.down = True
        producers.publish(MESSAGES)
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
        endpoints, producers = self._new_tenant("erased")
        tenant = endpoints.tenant
        producers.publish(MESSAGES)
        self._api.call("DELETE", f"/tenants/{tenant}")
        while self._api.get(f"/tenants/{tenant}").status_code != 404:
            yield
        self._erased.append(tenant)
        self.ended["erasures"] += 1

    def _bad_deploy(self) -> Iterator[None]:
        """Wrong messages wait under a freeze, between right ones of the same ordering keys, and are retracted.

        The freeze is lifted before the retraction has finished, as the manual allows.
        """
        api = self._api
        endpoints, producers = self._new_tenant("bad-deploy")
        tenant = endpoints.tenant
        freeze = api.call("POST", "/freezes", {"tenant": tenant})
        yield
        producers.publish(MESSAGES)
        right = set(producers.accepted)
        yield
        producers.publish(MESSAGES)
        producers.retracted = producers.accepted.keys() - right
        yield
        assert not endpoints.taken, "Nothing frozen is sent."
        messages = api.every(f"/tenants/{tenant}/messages")
        since = min(message["created_at"] for message in messages if message["id"] in producers.retracted)
        retraction = api.call("POST", "/retractions", {"tenant": tenant, "since": since})
        yield
        producers.publish(MESSAGES)
        api.call("DELETE", f"/freezes/{freeze['id']}")
        while retraction["status"] != "finished" or not is_settled(api, tenant):
            yield
            retraction = api.call("GET", f"/retractions/{retraction['id']}")
        self._to_audit.append((endpoints, producers))
        self.ended["retractions"] += 1

    def _runaway_producer(self) -> Iterator[None]:
        """It offers several minutes' worth of its tenant's limit between any two faults."""
        endpoints, producers = self._new_tenant("runaway")
        tenant, began = endpoints.tenant, time.monotonic()
        self._api.call("PUT", f"/tenants/{tenant}", {"publish_limit_per_minute": PUBLISH_LIMIT})
        producers.limited = True
        for _ in range(10):
            yield
            for _ in range(4):
                producers.publish(MESSAGES)
        # The allowance starts full, is kept to within a tenth, and may be overdrawn by one batch.
        allowed = 1.1 * PUBLISH_LIMIT * (1 + (time.monotonic() - began) / 60) + MESSAGES
        assert MESSAGES <= len(producers.accepted) <= allowed, "The publish limit holds."
        while not is_settled(self._api, tenant):
            yield
        stored = {message["id"] for message in self._api.every(f"/tenants/{tenant}/messages")}
        assert stored == producers.accepted.keys(), "A refused call stores nothing."
        self._to_audit.append((endpoints, producers))
        self.ended["refused calls"] += producers.answers[429]

    def _gone_endpoint(self) -> Iterator[None]:
        """An endpoint answers 410, and its tenant's contact is told that it was disabled."""
        tenant = f"gone-{next(self._numbers)}"
        contact = f"ops@{tenant}.example"
        self._api.call("PUT", f"/tenants/{tenant}", {"contact_emails": [contact]})
        self._api.create_endpoint(self._receiver.script(f"/{tenant}/hook", respond(410)), tenant)
        self._api.publish(tenant=tenant)
        while not (mails := [mail for mail in self._mail_server.mails if contact in mail.recipients]):
            self._age_our_own_faults()
            yield
        assert "disabled" in mails[0].subject
        self.ended["mails"] += 1

    def _age_our_own_faults(self) -> None:
        """Mail waits until the service has had no fault of its own for a while, which here would never be."""
        codes = ", ".join(f"'{code}'" for code in SENDING_SIDE_ERRORS)
        long_ago = to_micros(datetime.now(UTC) - JUST_NOW)
        recent = f"error_code IN ({codes}) AND last_at > {long_ago}"
        self._query(f"UPDATE rollups SET last_at = {long_ago} WHERE {recent} RETURNING 1")
