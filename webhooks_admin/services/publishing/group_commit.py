"""Lets the single publishes that reach a process together share one commit."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

from ...errors import Unavailable
from ...storage.store import Store
from .fanout import MessageSummary
from .publisher import NewMessage, publish, publish_batch


@dataclass(slots=True)
class _Publish:
    message: NewMessage
    answer: MessageSummary | Unavailable | None = None
    leads: bool = False
    turn: threading.Event = field(default_factory=threading.Event)


class GroupCommit:
    """Publishes that arrive during one commit share the next. None is delayed to form a group."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._line: list[_Publish] = []

    def publish(self, message: NewMessage) -> MessageSummary:
        """Returns once the message is committed."""
        waiting = _Publish(message)
        with self._lock:
            self._line.append(waiting)
            first = len(self._line) == 1
        if not first:
            waiting.turn.wait()
        if first or waiting.leads:
            self._lead()
        if isinstance(waiting.answer, Unavailable):
            raise Unavailable(waiting.answer.detail)
        if waiting.answer is None:
            with self._store.write() as tx:
                return publish(tx, message)
        return waiting.answer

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
            for waiting in group:
                waiting.turn.set()

    def _commit(self, group: Sequence[_Publish]) -> None:
        try:
            with self._store.write() as tx:
                summaries = publish_batch(tx, [waiting.message for waiting in group])
        except Unavailable as outage:
            for waiting in group:
                waiting.answer = outage
        except Exception:
            pass  # Nothing was stored. Each now publishes alone, so that only the one at fault is refused.
        else:
            for waiting, summary in zip(group, summaries, strict=True):
                waiting.answer = summary
