"""The engine of `engine.py`, whose endpoints are pull endpoints and whose test also plays their consumers."""

from datetime import timedelta
from typing import NamedTuple

from tests.support.engine import OK, Engine
from webhooks_admin.access.pull_tokens import Consumer
from webhooks_admin.db.models import Endpoint
from webhooks_admin.pulling import leasing, reporting
from webhooks_admin.queue.rows import lock_endpoints, read_queued
from webhooks_admin.sending.claim import Claim, Target
from webhooks_admin.values.times import from_micros


class Report(NamedTuple):
    receipt: str
    status_code: int = 200
    excerpt: str | None = None


def delivery_ids(pulled):
    return [each.receipt.partition(".")[0] for each in pulled]


class PullingEngine(Engine):
    """Each worker of the test also stands for a consumer of every endpoint, which pulls whenever that worker claims."""

    def add_endpoint(self, tenant="acme", **fields):
        return super().add_endpoint(tenant, **{"kind": "pull", "url": "", **fields})

    def consumer(self, endpoint_id):
        return Consumer(endpoint_id, self.endpoint(endpoint_id).tenant, None, None)

    def pull(self, endpoint_id, limit=10, lease=60):
        return leasing.pull(self.store, self.consumer(endpoint_id), limit, timedelta(seconds=lease))

    def report(self, endpoint_id, pulled, status_code=200, excerpt=None):
        """Return how many results were recorded."""
        reports = [Report(each.receipt, status_code, excerpt) for each in pulled]
        return reporting.report(self.store, self.consumer(endpoint_id), reports, "whp_the_token")

    def claim_accepted(self, worker=0):
        assert super().claim_accepted(worker) == [], "A worker claimed the delivery of a pull endpoint."
        claims = []
        for endpoint in self.rows(Endpoint):
            if pulled := delivery_ids(self.pull(endpoint.id, limit=2, lease=30)):
                with self.store.write() as tx:
                    target = Target.of(lock_endpoints(tx, [endpoint.id], wait=True).rows[0])
                    rows = sorted(read_queued(tx, pulled).rows, key=lambda row: pulled.index(row.id))
                claims += [Claim.of(row, target, row.claim_id, from_micros(row.claim_expires_at)) for row in rows]
        self.sent += [(self.clock.now, claim) for claim in claims]
        return claims

    def finish(self, claims, answer=OK, duration_ms=0):
        """An answer without a status code, such as a timeout, is not reported, so that its lease runs out."""
        for claim in claims:
            if status_code := (answer(claim) if callable(answer) else answer).status_code:
                lasts = claim.expires_at - self.clock.now > timedelta(seconds=1)
                has_run_out = claim.expires_at <= self.clock.now
                recorded = self.report(claim.target.id, [Report(reporting.receipt_of(claim))], status_code)
                assert recorded == lasts or not (lasts or has_run_out)
