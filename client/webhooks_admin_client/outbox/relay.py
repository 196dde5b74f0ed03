"""Publishes the rows of an outbox, without letting one tenant hold back the others.

Normally the relay sends one "shared" batch at a time, with the oldest rows of all tenants. The service accepts or
refuses a batch as a whole, so one tenant that is refused, rate-limited or slow to check would delay every tenant in the
batch. The relay therefore "isolates" such a tenant for a while: its rows go into batches of their own, which are sent
at the same time as the shared batch. When the relay cannot tell which tenant is the cause, it splits the batch by
tenant until it can.

The batches are stored in the table (see `batches`), so a relay may be killed at any moment. Only the list of isolated
tenants is kept in memory, and a new relay learns it again. No transaction is open during a request.
"""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ..clients import Client
from ..errors import WebhooksError
from . import batches
from .batches import Batch
from .request import BEING_ERASED, RATE_LIMITED, Refusal, Request
from .table import WAITING, Begin, Rows, lock

log = logging.getLogger("webhooks_admin_client.outbox")

MAX_BATCH = 1000
MAX_ISOLATED_REQUESTS = 4  # How many batches of isolated tenants are sent at the same time.
MAX_TIMEOUTS = 5  # After this many slow failures with no answer in between, the service counts as down.
SLOW_BATCH_PARTS = 8  # How many batches a slow shared batch is split into.

# These are in seconds.
MIN_PATIENCE = 2.0  # The least time that the relay waits for an answer before it treats a batch as slow.
POLL_INTERVAL = 0.25  # How often the relay looks for new rows while it waits for answers.
ISOLATION_TIME = 60  # How long a tenant stays isolated after its last refusal or slow answer.
DEFAULT_RETRY_AFTER = 5  # How long a tenant waits if the service has not said how long.


@dataclass
class _Isolation:
    """How the relay treats one isolated tenant."""

    limit: int  # The most rows that one batch of the tenant may have.
    send_after: float = 0
    ends_at: float = 0


class Relay:
    """Sends the batches of one outbox. Only the thread that calls `run` uses the database."""

    def __init__(self, begin: Begin, client: Client, clock: Callable[[], float] = time.monotonic) -> None:
        self.accepted = 0  # When several relays send the same batch, only one of them counts its messages.
        self._begin, self._client, self._clock = begin, client, clock
        self._shared_limit = MAX_BATCH
        self._isolated: dict[str, _Isolation] = {}
        self._requests: dict[str, Request] = {}  # The keys are batch ids.
        self._recent_durations: deque[float] = deque(maxlen=5)
        self._timeouts: list[WebhooksError] = []  # The slow failures since the service last answered.

    def run(self) -> int:
        """Publish rows until no more can be sent, and return how many messages the service accepted.

        The rows of a tenant that must wait for its rate limit stay in the table for a later run.
        """
        accepted_before = self.accepted
        self._timeouts.clear()
        while self._start_requests() or self._requests:
            self._wait_for_answers()
            if len(self._timeouts) >= MAX_TIMEOUTS:
                break
        if self._timeouts:
            raise self._timeouts[-1]
        return self.accepted - accepted_before

    def _start_requests(self) -> bool:
        """Send the batches that may be sent now. Return False if the table has nothing that could be sent."""
        now = self._clock()
        self._isolated = {tenant: each for tenant, each in self._isolated.items() if each.ends_at > now}
        # This transaction only reads, so that an idle relay writes nothing.
        with self._begin() as table:
            rows_wait = bool(table.next_waiting(1))
            open_batches = batches.list_open(table)
        if rows_wait and not self._shared_request() and all(each in self._isolated for each in open_batches.values()):
            with self._change() as table:
                limits = {tenant: each.limit for tenant, each in self._isolated.items()}
                batches.open_next(table, self._shared_limit, limits)
                open_batches = batches.list_open(table)

        unsent = {batch_id: tenant for batch_id, tenant in open_batches.items() if batch_id not in self._requests}
        shared = [batch_id for batch_id, tenant in unsent.items() if tenant not in self._isolated]
        if shared and not self._shared_request():
            self._send(shared[0], None)
        # The isolated tenant that has waited longest goes first.
        isolated = sorted(
            (self._isolated[tenant].send_after, batch_id, tenant)
            for batch_id, tenant in unsent.items()
            if tenant in self._isolated and self._isolated[tenant].send_after <= now
        )
        free = max(MAX_ISOLATED_REQUESTS - sum(request.isolated for request in self._requests.values()), 0)
        for _, batch_id, tenant in isolated[:free]:
            self._send(batch_id, self._isolated[tenant])
        return bool(rows_wait or shared or isolated)

    def _shared_request(self) -> Request | None:
        return next((request for request in self._requests.values() if not request.isolated), None)

    def _send(self, batch_id: str, isolation: _Isolation | None) -> None:
        with self._begin() as table:
            batch = batches.read(table, batch_id)
        if not batch.rows:  # Another relay has just finished this batch.
            return
        # A slow batch of several tenants is abandoned. Closing its connection lets the service stop working on it.
        read_timeout = self._patience + 1 if batch.only_tenant is None else None
        request = Request(self._client, batch, self._clock, isolated=bool(isolation), read_timeout=read_timeout)
        self._requests[batch_id] = request

        def record_duration(answer: Future[Refusal | None]) -> None:
            if not answer.exception():
                self._recent_durations.append(request.age)

        if isolation:
            isolation.send_after = self._clock()
        else:
            request.answer.add_done_callback(record_duration)

    @property
    def _patience(self) -> float:
        """The seconds after which a request counts as slow. It grows when the service is slow for every batch."""
        return max(MIN_PATIENCE, 3 * min(self._recent_durations.copy(), default=0))

    def _wait_for_answers(self) -> None:
        wait([request.answer for request in self._requests.values()], POLL_INTERVAL, FIRST_COMPLETED)
        for request in list(self._requests.values()):
            if request.answer.done():
                del self._requests[request.batch.id]
                self._handle_answer(request)
            elif request.age > self._patience:
                self._handle_overdue(request)

    def _handle_answer(self, request: Request) -> None:
        try:
            refusal = request.answer.result()
        except WebhooksError as error:
            if not request.overdue:
                raise
            self._handle_timeout(request.batch, error)
            return
        self._timeouts.clear()
        if refusal:
            self._handle_refusal(request.batch, refusal)
            return
        was_fast = request.age < self._patience / 2
        with self._change() as table:
            deleted = table.delete(**request.batch.still_open)
        self.accepted += deleted
        if was_fast and not request.isolated:
            self._shared_limit = min(self._shared_limit * 2, MAX_BATCH)
        elif was_fast and (isolation := self._isolated.get(request.batch.rows[0].tenant.strip())):
            isolation.limit = min(isolation.limit * 2, MAX_BATCH)

    def _handle_overdue(self, request: Request) -> None:
        """Let other tenants go past a request that is slow to be answered."""
        request.overdue = True
        if (tenant := request.batch.only_tenant) is not None:
            request.isolated = True
            self._isolate(tenant)
            return
        # The request is abandoned. If the service accepts it after all, the new batches are harmless repeats.
        del self._requests[request.batch.id]
        self._shared_limit = max(self._shared_limit // 2, 1)
        # The tenant with the most rows is the likeliest cause. A wrong guess only gives it batches of its own.
        rows_of = batches.by_tenant(request.batch.rows)
        self._isolate(max(rows_of, key=lambda tenant: len(rows_of[tenant])))
        with self._change() as table:
            batches.split(table, request.batch, SLOW_BATCH_PARTS)

    def _handle_timeout(self, batch: Batch, error: WebhooksError) -> None:
        """Shrink one tenant's batch after a slow request failed, since the batch may be too large to check in time."""
        self._timeouts.append(error)
        tenant = batch.rows[0].tenant.strip()
        log.warning("A batch of %d rows of the tenant %r was slow and then failed: %s", len(batch.rows), tenant, error)
        isolation = self._isolate(tenant, wait=DEFAULT_RETRY_AFTER if len(batch.rows) == 1 else 0)
        isolation.limit = max(len(batch.rows) // 10, 1)
        with self._change() as table:
            batches.put_back(table, batch, batch.rows[isolation.limit :])

    def _handle_refusal(self, batch: Batch, refusal: Refusal) -> None:
        culprit = None if refusal.index is None else batch.rows[refusal.index]
        tenant = culprit.tenant.strip() if culprit else batch.only_tenant
        with self._change() as table:
            if tenant is None:
                self._shared_limit = max(len(batch.rows) // 2, 1)
            else:
                self._take_tenant_out(table, batch, tenant, culprit, refusal)
            # Splitting finds a cause that the answer does not name, and keeps further refusals cheap.
            if batch.only_tenant is None:
                batches.split(table, batch, 2)

    def _take_tenant_out(self, table: Rows, batch: Batch, tenant: str, culprit: Any, refusal: Refusal) -> None:
        """Move a refused tenant's rows out of the shared batch, and send that tenant in separate batches for a while.

        After a rate limit, the tenant's rows wait for `Retry-After`. After any other refusal its batches are halved,
        and the faulty row is set aside once it is known.
        """
        rows = batches.by_tenant(batch.rows)[tenant]
        if refusal.code == RATE_LIMITED:
            seconds = max(refusal.retry_after or DEFAULT_RETRY_AFTER, 1)
            log.info("The tenant %r is over its publish limit, so its rows wait for %d s.", tenant, seconds)
            self._isolate(tenant, wait=seconds)
            batches.move_to_new_batch(table, batch, rows)
            return
        # Halving the tenant's batches keeps a long series of refusals from resending the same rows many times.
        self._isolate(tenant).limit = max(len(rows) // 2, 1)
        is_set_aside = culprit and batches.set_aside(table, refusal.reason, id=culprit.id, **batch.still_open)
        batches.put_back(table, batch, rows)
        if is_set_aside and refusal.code == BEING_ERASED:
            count = 1 + batches.set_aside(table, refusal.reason, state=WAITING, tenant=culprit.tenant)
            log.warning("%d rows of the outbox are set aside: %r", count, refusal.reason)
        elif is_set_aside:
            log.warning("Row %d of the outbox is set aside: %r", culprit.id, refusal.reason)

    def _isolate(self, tenant: str, wait: float = 0) -> _Isolation:
        """Give the tenant batches of its own, and send none of them for the next `wait` seconds."""
        isolation = self._isolated.setdefault(tenant, _Isolation(MAX_BATCH))
        isolation.send_after = self._clock() + wait
        isolation.ends_at = isolation.send_after + ISOLATION_TIME
        return isolation

    @contextmanager
    def _change(self) -> Iterator[Rows]:
        """Begin a transaction that changes batches. Only one relay at a time is inside such a transaction."""
        with self._begin() as table:
            lock(table, "relay")
            yield table
