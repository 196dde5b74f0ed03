"""Lets the single publishes that reach a process together share one commit."""

import threading
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue

from sqlalchemy.exc import DBAPIError

from ..db.store import Store
from ..errors import Unavailable
from ..request_slots import release_request_slot
from .fanout import MessageSummary, Subscriptions
from .publisher import CheckedMessage, NewMessage, add_messages, check_message, commit_messages

_LONGEST_WAIT = 90  # seconds; longer than the leader can wait for a lock and one statement
_LARGEST_IN_LINE = 64 << 10  # a payload; there may be one in the line for every open connection


@dataclass(slots=True, eq=False)
class _Publish:
    message: CheckedMessage
    answer: MessageSummary | Unavailable | None = None  # None if it is not known whether the message was stored
    unchecked: Subscriptions | None = None  # it was left out of the commit, to be checked against these filters
    leads: bool = False
    goes_alone: bool = False
    woken: SimpleQueue[None] = field(default_factory=SimpleQueue)  # far cheaper than an Event


class GroupCommit:
    """Publishes that arrive during one commit share the next. None is delayed to form a group.

    The first in the line is the leader: its thread commits for all who are in the line once it may write.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._line: list[_Publish] = []

    def publish(self, message: NewMessage) -> MessageSummary:
        """Returns once the message is committed."""
        checked = check_message(self._store, message)
        if len(checked.payload) > _LARGEST_IN_LINE:
            return commit_messages(self._store.write, [checked])[0]
        own = self._join(checked)
        if own.unchecked:
            own.unchecked.check_filters([own.message])
            own = self._join(own.message)
        if own.goes_alone:
            return commit_messages(self._store.write, [own.message])[0]
        if isinstance(own.answer, MessageSummary):
            return own.answer
        if own.answer:
            raise Unavailable(own.answer.cause, hint=own.answer.hint)
        raise Unavailable("The database did not confirm the message, so it may or may not be stored.")

    def _join(self, message: CheckedMessage) -> _Publish:
        """Returns once its group's commit is over."""
        own = _Publish(message)
        with self._lock:
            own.leads = not self._line
            self._line.append(own)
        if not own.leads:
            # Or a group could be no larger than the number of requests that a web process works on.
            with release_request_slot():
                try:
                    own.woken.get(timeout=_LONGEST_WAIT)
                except Empty:
                    self._leave_line(own)
        if own.leads:
            self._lead()
        return own

    def _leave_line(self, own: _Publish) -> None:
        with self._lock:
            if not own.leads and own in self._line:
                self._line.remove(own)

    def _lead(self) -> None:
        group = self._line[:]
        try:
            self._commit(group)
        finally:
            with self._lock:
                done = set(group)
                self._line = [waiting for waiting in self._line if waiting not in done]
                if self._line:
                    self._line[0].leads = True
                    self._line[0].woken.put(None)
            for waiting in group:
                waiting.woken.put(None)

    def _commit(self, group: list[_Publish]) -> None:
        """Adds to `group` those who come while it waits for SQLite's one writer, or for a connection."""
        summaries = None
        try:
            with self._store.write() as tx:
                group[:] = self._line
                subscriptions = Subscriptions(tx, {waiting.message.tenant for waiting in group})
                for waiting in group:
                    waiting.unchecked = subscriptions if subscriptions.awaits_filters(waiting.message) else None
                ready = [waiting for waiting in group if not waiting.unchecked]
                summaries = add_messages(tx, [waiting.message for waiting in ready], subscriptions)
        except Unavailable as outage:
            for waiting in group:
                waiting.answer = outage
        except Exception as error:
            # Once the commit has begun the messages may be stored, and a second try would publish them twice. Only an
            # error that the database itself gave says that they are not.
            if (summaries is not None and not isinstance(error, DBAPIError)) or len(group) == 1:
                raise
            for waiting in group:
                waiting.goes_alone = True  # so that only the one at fault is refused
        else:
            for waiting, summary in zip(ready, summaries, strict=True):
                waiting.answer = summary
