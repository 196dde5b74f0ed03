"""Lets the single publishes that reach a process together share one commit."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..errors import Unavailable
from ..storage.store import Store
from .fanout import MessageSummary
from .publishing import NewMessage, publish, publish_batch


@dataclass(slots=True)
class _Caller:
    message: NewMessage
    answer: MessageSummary | Unavailable | None = None
    leads: bool = False
    turn: threading.Event = field(default_factory=threading.Event)


class Intake:
    """Nobody waits for company: a group is whoever arrived during the commit before it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._line: list[_Caller] = []

    def publish(self, message: NewMessage) -> MessageSummary:
        """Returns once the message is committed."""
        caller = _Caller(message)
        with self._lock:
            self._line.append(caller)
            first = len(self._line) == 1
        if not first:
            caller.turn.wait()
        if first or caller.leads:
            self._lead()
        if isinstance(caller.answer, Unavailable):
            raise Unavailable(caller.answer.detail)
        if caller.answer is None:
            with self._store.write() as tx:
                return publish(tx, message)
        return caller.answer

    def _lead(self) -> None:
        group = self._line[:]
        try:
            self._commit(group)
        finally:
            with self._lock:
                del self._line[: len(group)]
                if self._line:
                    self._line[0].leads = True
                    self._line[0].turn.set()
            for caller in group:
                caller.turn.set()

    def _commit(self, group: Sequence[_Caller]) -> None:
        try:
            with self._store.write() as tx:
                summaries = publish_batch(tx, [caller.message for caller in group])
        except Unavailable as outage:
            for caller in group:
                caller.answer = outage
        except Exception:
            pass  # Nothing was stored. Each now publishes alone, so that only the one at fault is refused.
        else:
            for caller, summary in zip(group, summaries, strict=True):
                caller.answer = summary
