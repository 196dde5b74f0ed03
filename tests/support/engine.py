"""The delivery engine on a real database, stepped by the test, which plays the queue, the clock and the receiver.

engine = Engine(make_store(max_attempts=2))
engine.add_endpoint()
delivery_id = engine.publish()
engine.run_for(hours=1, answer=reply(500))
"""

import contextlib
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial
from unittest.mock import patch

import sqlalchemy
from sqlalchemy import func, select

from webhooks_admin import chunked
from webhooks_admin.db.jobs import Deliver, Kind
from webhooks_admin.db.models import Attempt, Delivery, Endpoint, FinishedDelivery, Message, Payload, QueuedDelivery
from webhooks_admin.db.pipeline import Reply
from webhooks_admin.endpoints import creating
from webhooks_admin.engine.claimer import Claimer, poll
from webhooks_admin.engine.sweep import sweep
from webhooks_admin.protocol.outcomes import ErrorCode, Outcome
from webhooks_admin.publishing import publisher
from webhooks_admin.recovery import bulk_redelivery
from webhooks_admin.sending.results import Result
from webhooks_admin.tasks.job_queue import CHUNKED_WORK

SIZED_JOBS = (Kind.REDELIVER, Kind.RECOVER, Kind.THAW, Kind.RETRACT)
MINUTE = timedelta(minutes=1)
HISTORY = (Attempt, QueuedDelivery, FinishedDelivery, Payload, Message)


def reply(status, retry_after=None):
    error_code = None if 200 <= status < 300 else ErrorCode.HTTP_STATUS
    return Outcome(error_code, error_code and "Refused.", status, excerpt=f"reply {status}", retry_after=retry_after)


def fault(error_code):
    return Outcome(ErrorCode(error_code), "Something to check.")


OK = reply(200)


def about(instant, other, seconds=0.5):
    """Equal, but for the ticks that the test's clock makes at each reading."""
    return abs(instant - other) <= timedelta(seconds=seconds)


def ids(claims):
    return [claim.delivery_id for claim in claims]


def at_once(*calls):
    """Run each on a thread of its own, released together, and return their results."""
    gate = threading.Barrier(len(calls))

    def run(call):
        gate.wait()
        return call()

    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(run, calls))


@contextlib.contextmanager
def database_work():
    """Collects, for each statement that is run meanwhile, how many rows it wrote."""
    written = []

    def note(connection, cursor, statement, *_):
        written.append(max(cursor.rowcount, 0) if statement.startswith(("UPDATE", "INSERT", "DELETE")) else 0)

    def receive(reply, rows, original=Reply.receive):
        # The fast path does not ask for a count. It writes a row for each entry of its first list of rows.
        if (text := reply.prepared.text).startswith(("UPDATE", "INSERT", "DELETE")):
            written.append(len(json.loads(next(value for value in reply.values if str(value).startswith("[")))))
        elif not text.startswith(("BEGIN", "COMMIT", "DISCARD")):
            written.append(0)
        original(reply, rows)

    sqlalchemy.event.listen(sqlalchemy.Engine, "after_cursor_execute", note)
    try:
        with patch.object(Reply, "receive", receive):
            yield written
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "after_cursor_execute", note)


class Engine:
    """`queue` holds the jobs that no worker has taken. An `answer` is an `Outcome`, or a function of the claim."""

    def __init__(self, store, workers=1):
        self.store, self.clock = store, store.clock
        self.queue, self.events = store.jobs, store.events
        self.workers = [Claimer(store) for _ in range(workers)]
        self.jobs_taken = 0
        self.chunk = bulk_redelivery.CHUNK
        self.sent = []  # (when it was claimed, the claim)
        self._holders = {}
        self._swept_at = getattr(self.clock, "now", None)  # the real clock has none

    # What people do.

    def do(self, service, *arguments, **options):
        """Call a service that takes a tenant first, for somebody who may see every tenant."""
        with self.store.write() as tx:
            return service(tx, None, *arguments, **options)

    def add_endpoint(self, tenant="acme", url="http://127.0.0.1/hook", **fields):
        with self.store.write() as tx:
            return creating.create_endpoint(tx, tenant, url=url, **fields).id

    def add_endpoints(self, tenants, **fields):
        """One for each entry of `tenants`."""
        with self.store.write() as tx:
            return [creating.create_endpoint(tx, tenant, url="http://127.0.0.1/", **fields).id for tenant in tenants]

    def publish(self, tenant="acme"):
        """The id of the message's only delivery."""
        [delivery_id] = self.publish_many(1, tenant)
        return delivery_id

    def publish_many(self, count, tenant="acme", payload=b'{"n": 1.10}'):
        """The ids of the deliveries, oldest first."""
        published = []
        for done in range(0, count, 1000):
            with self.store.write() as tx:
                batch = [publisher.NewMessage(tenant, "invoice.paid", payload)] * min(1000, count - done)
                published += publisher.publish_batch(tx, batch)
        return [delivery.id for message in published for delivery in message.deliveries]

    def publish_keyed(self, keys, tenant="acme"):
        """One batch, with a message for each ordering key. Returns the ids of the deliveries."""
        with self.store.write() as tx:
            batch = [publisher.NewMessage(tenant, "invoice.paid", b"{}", ordering_key=key) for key in keys]
            return [delivery.id for message in publisher.publish_batch(tx, batch) for delivery in message.deliveries]

    def send_test(self, endpoint_id):
        return self.do(publisher.send_test, endpoint_id).deliveries[0].id

    def fail_many(self, count, tenant="acme"):
        """Deliveries that have failed for good."""
        delivery_ids = self.publish_many(count, tenant)
        self.run(fault("blocked"))
        return delivery_ids

    # What workers do.

    def take(self, job, worker=0):
        self.jobs_taken += 1
        if isinstance(job, Deliver):
            self.workers[worker].accept(job.tokens)
        else:
            find = CHUNKED_WORK[job.kind]
            sized = partial(find, size=self.chunk) if job.kind in SIZED_JOBS else find
            chunked.advance(self.store, sized, job, getattr(self.clock, "advance", time.sleep))

    def jobs_of(self, kind):
        return [job for job in self.queue if getattr(job, "kind", None) == kind]

    def poll(self, worker=0):
        self.workers[worker].accept_poll(poll(self.store))

    def claim(self, worker=0):
        """The worker takes the jobs that are due, and claims all it can."""
        for job in list(self.queue):
            if (getattr(job, "at", None) or self.clock.now) <= self.clock.now:
                self.queue.remove(job)
                self.take(job, worker)
        return self.claim_accepted(worker)

    def claim_accepted(self, worker=0):
        claims, claimer = [], self.workers[worker]
        while claimer.has_work():
            claimed = claimer.claim()
            for claim in claimed:
                claim.open()
            self.sent += [(self.clock.now, claim) for claim in claimed]
            self._holders.update({claim.id: claimer for claim in claimed})
            claims += claimed
        return claims

    def finish(self, claims, answer=OK, duration_ms=0):
        """Record the claims of one worker, in one group."""
        if claims:
            answers = [answer(claim) if callable(answer) else answer for claim in claims]
            results = [
                Result(claim, outcome, self.clock(), duration_ms)
                for claim, outcome in zip(claims, answers, strict=True)
            ]
            while results:
                results = self._holders[claims[0].id].record(results)

    def kill(self, worker=0):
        """Replace the worker with one that remembers nothing."""
        self.workers[worker] = Claimer(self.store)

    def sweep(self):
        self._swept_at = self.clock.now
        return sweep(self.store)

    def run(self, answer=OK):
        """Do all that can be done now, without a sweep. Returns the claims."""
        done = []
        while True:
            before = len(done), self.jobs_taken
            for worker in range(len(self.workers)):
                claims = self.claim(worker)
                self.finish(claims, answer)
                done += claims
            if before == (len(done), self.jobs_taken):
                return done

    def run_for(self, answer=OK, **duration):
        """Let time pass, with jobs and alarms on time and a sweep every minute that has something to find."""
        end = self.clock.now + timedelta(**duration)
        done = self.run(answer)
        while self.clock.now < end:
            sweep_at = self._next_sweep()
            wakings = [getattr(job, "at", None) for job in self.queue] + [w.active.next_timer() for w in self.workers]
            self.clock.now = max(self.clock.now, min(filter(None, [end, sweep_at, *wakings])))
            if sweep_at and sweep_at <= self.clock.now:
                self.sweep()
            done += self.run(answer)
        return done

    def _next_sweep(self):
        with self.store.read() as tx:
            due = tx.execute(select(func.min(QueuedDelivery.due_at), func.min(QueuedDelivery.claim_expires_at))).one()
        if first := min(filter(None, due), default=None):
            return self._swept_at + MINUTE * max(1, -((self._swept_at - first) // MINUTE))
        return None

    # What is stored.

    def rows(self, model, *conditions):
        with self.store.read() as tx:
            return tx.session.scalars(select(model).where(*conditions).order_by(*model.__mapper__.primary_key)).all()

    def get(self, model, row_id):
        [row] = self.rows(model, model.id == row_id)
        return row

    def endpoint(self, endpoint_id):
        return self.get(Endpoint, endpoint_id)

    def delivery(self, delivery_id):
        return self.get(Delivery, delivery_id)

    def state(self, delivery_id):
        """Its status and attempts, and the reason if it is cancelled."""
        delivery = self.delivery(delivery_id)
        return delivery.status, delivery.attempts, *filter(None, [delivery.cancel_reason])

    def statuses(self):
        with self.store.read() as tx:
            return dict(tx.execute(select(Delivery.status, func.count()).group_by(Delivery.status)).all())

    def attempts(self, delivery_id):
        return sorted(self.rows(Attempt, Attempt.delivery_id == delivery_id), key=lambda a: (a.series, a.number))

    def alerts(self):
        with self.store.read() as tx:
            payloads = tx.execute(select(Message.payload).where(Message.tenant == "_system").order_by(Message.id))
            return [json.loads(payload) for payload in payloads.scalars()]
