"""Lets the single publishes that reach a process at about the same time share one commit."""

import threading
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from queue import Empty, SimpleQueue
from time import monotonic

from sqlalchemy.exc import DBAPIError

from ..db.store import Store
from ..errors import RateLimited, Unavailable
from ..request_slots import release_request_slot
from .allowances import Allowances, was_outrun
from .fanout import MessageSummary, Subscriptions
from .publisher import CheckedMessage, NewMessage, add_messages, check_message, commit_messages

# In seconds.
_LONGEST_WAIT = 90  # longer than the leader can wait for a lock and one statement
_GATHERING_PER_PUBLISH, _LONGEST_GATHERING = 0.0005, 0.005

_SMALLEST_GROUP_TO_WAIT_FOR = 3
_LARGEST_QUEUED_PAYLOAD = 64 << 10  # every open connection may have a payload in the queue


@dataclass(slots=True, eq=False)
class _Publish:
    """One caller's message, and what became of it."""

    message: CheckedMessage
    answer: MessageSummary | Unavailable | None = None  # None if it is not known whether the message was stored
    refusal: RateLimited | None = None
    unchecked: Subscriptions | None = None  # set if the message was left out until these filters have been checked
    is_leader: bool = False
    retry_alone: bool = False
    woken: SimpleQueue[None] = field(default_factory=SimpleQueue)  # far cheaper than an Event
    wakes_next: "_Publish | None" = None  # the follower that this one wakes when it is woken after the commit


class GroupCommit:
    """Queues publishes, and commits all that are queued in one transaction.

    The first publish in the queue is the leader, and its thread commits for the whole group. A commit costs about as
    much CPU as four requests do, so large groups matter. Busy producers send their next message as soon as they have
    an answer, and so the leader waits for as many publishes as were under way when the previous commit ended. It waits
    up to 0.5 ms for each of them, and 5 ms at most. With fewer than three publishes under way, nobody waits.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._queue: list[_Publish] = []
        self._expected_size = 0
        self._gather_until = 0.0

    def publish(self, message: NewMessage) -> MessageSummary:
        """Return once the message is committed."""
        checked = check_message(self._store, message)
        if len(checked.payload) > _LARGEST_QUEUED_PAYLOAD:
            return commit_messages(self._store.write, [checked])[0]
        own = self._join(checked)
        if own.unchecked:
            own.unchecked.check_filters([own.message])
            own = self._join(own.message)
        if own.refusal:
            raise own.refusal
        if own.retry_alone:
            return commit_messages(self._store.write, [own.message])[0]
        if isinstance(own.answer, MessageSummary):
            return own.answer
        if own.answer:
            raise Unavailable(own.answer.cause, hint=own.answer.hint)
        raise Unavailable("The database did not confirm the message, so it may or may not be stored.")

    def _join(self, message: CheckedMessage) -> _Publish:
        """Queue the message, and return once the commit of its group is over."""
        own = _Publish(message)
        # Waiting in a request slot would limit a group to the number of slots. The leader needs no slot either,
        # because there is only one leader, and the whole group would wait while the leader queued for a slot.
        with release_request_slot():
            with self._lock:
                own.is_leader = not self._queue
                self._queue.append(own)
                if len(self._queue) == self._expected_size:
                    self._expected_size = 0
                    self._queue[0].woken.put(None)
            if not own.is_leader:
                self._follow(own)
            if own.is_leader:
                self._lead(own)
        return own

    def _follow(self, own: _Publish) -> None:
        """Wait until a leader has committed this publish, or has made it the next leader."""
        try:
            own.woken.get(timeout=_LONGEST_WAIT)
        except Empty:
            with self._lock:
                if not own.is_leader and own in self._queue:
                    self._queue.remove(own)
        if own.wakes_next:
            own.wakes_next.woken.put(None)

    def _lead(self, own: _Publish) -> None:
        if len(self._queue) < self._expected_size and (seconds := self._gather_until - monotonic()) > 0:
            with suppress(Empty):
                own.woken.get(timeout=seconds)
        group = self._queue[:]
        try:
            self._commit(group)
        finally:
            with self._lock:
                under_way = len(self._queue)
                self._expected_size = under_way if under_way >= _SMALLEST_GROUP_TO_WAIT_FOR else 0
                self._gather_until = monotonic() + min(under_way * _GATHERING_PER_PUBLISH, _LONGEST_GATHERING)
                done = set(group)
                self._queue = [waiting for waiting in self._queue if waiting not in done]
                if self._queue:
                    self._queue[0].is_leader = True
                    self._queue[0].woken.put(None)
            # Each follower wakes the next, because hundreds of threads that all want the GIL spend the CPU on waiting.
            for earlier, later in pairwise(group):
                earlier.wakes_next = later
            if own.wakes_next:
                own.wakes_next.woken.put(None)

    def _commit(self, group: list[_Publish]) -> None:
        """Commit the group. Publishes that arrive during the wait for a connection or SQLite's write lock join it."""
        summaries = None
        try:
            with self._store.write() as tx:
                group[:] = self._queue
                tenants = {waiting.message.tenant for waiting in group}
                allowances = Allowances(tx, tenants, one_call=False)
                subscriptions = Subscriptions(tx, tenants)
                for waiting in group:
                    waiting.unchecked = subscriptions if subscriptions.awaits_filters(waiting.message) else None
                ready = [waiting for waiting in group if not waiting.unchecked]
                for index, refusal in allowances.refusals([waiting.message for waiting in ready]).items():
                    ready[index].refusal = refusal
                ready = [waiting for waiting in ready if not waiting.refusal]
                summaries = add_messages(tx, [waiting.message for waiting in ready], subscriptions, allowances)
        except Unavailable as outage:
            for waiting in group:
                waiting.answer = outage
        except Exception as error:
            # Once the commit has begun, the messages may be stored, and a second try would publish them twice. Only an
            # error from the database itself proves that they are not stored.
            may_be_stored = summaries is not None and not isinstance(error, DBAPIError)
            if may_be_stored or (len(group) == 1 and not was_outrun(error)):
                raise
            for waiting in group:
                waiting.retry_alone = True  # so that only the faulty message is refused
        else:
            for waiting, summary in zip(ready, summaries, strict=True):
                waiting.answer = summary
