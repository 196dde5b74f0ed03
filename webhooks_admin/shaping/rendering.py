"""Has templates compiled and rendered in helper processes, tenants taking turns."""

import signal
import threading
import time
from collections import deque
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from hashlib import sha256
from math import inf
from typing import NamedTuple

from ..errors import Invalid, Unavailable
from ..helper_processes import Helpers
from ..settings import Settings
from ..values.ids import created_at_of
from ..values.times import rfc3339
from . import template_helper
from .templates import Rendering, TemplateFailed, clean_template

_QUICK_AT_ONCE, _COSTLY_AT_ONCE = 3, 1
_COSTLY = 0.1  # seconds of CPU time for one task
_COSTLY_FOR = 10  # seconds for which its tenant then counts as costly
_MOST_REMEMBERED = 10_000
_ENDED_BY = {
    -signal.SIGPROF: "takes more time than is allowed.",
    -signal.SIGABRT: template_helper.TOO_MUCH_MEMORY,
    -signal.SIGSEGV: "nests values too deeply, or puts one inside itself.",
}

_Task = Rendering | str  # a bare template is only compiled


class _Waiting(NamedTuple):
    task: _Task
    future: Future[bytes]
    patient: bool


class Renderer:
    """A process's queue for the helpers. No thread and no helper exists before the first template.

    A tenant has one task running at most, and after each goes to the back of the queue. Tenants whose templates have
    just been costly share one helper, so however many they are, the others find theirs free.
    """

    def __init__(self) -> None:
        self._helpers = Helpers(template_helper.__name__, most_idle=_QUICK_AT_ONCE + _COSTLY_AT_ONCE, wait=0)
        self._quick = ThreadPoolExecutor(_QUICK_AT_ONCE, "templates")
        self._costly = ThreadPoolExecutor(_COSTLY_AT_ONCE, "templates-costly")
        self._lock = threading.Lock()
        self._waiting: dict[str, deque[_Waiting]] = {}  # by tenant, for as long as it has a turn
        self._costly_until: dict[str, float] = {}

    def submit(self, tenant: str, task: _Task, *, patient: bool = True) -> Future[bytes]:
        """The future may raise `TemplateFailed`, or `Unavailable` if the fault is ours. Cancel it to give up."""
        future: Future[bytes] = Future()
        with self._lock:
            if tenant not in self._waiting:
                self._queue_turn(tenant)
            elif not patient and self._is_costly(tenant):
                future.cancel()
            self._waiting.setdefault(tenant, deque()).append(_Waiting(task, future, patient))
        return future

    def wait_for(self, tenant: str, task: _Task) -> bytes:
        """For a web request, whose thread others need: it does not queue behind its tenant's costly templates."""
        try:
            return self.submit(tenant, task, patient=False).result()
        except CancelledError:
            raise TemplateFailed("was not run, because a slow one of this tenant was running. Try again.") from None

    def _is_costly(self, tenant: str) -> bool:
        return self._costly_until.get(tenant, 0) > time.monotonic()

    def _queue_turn(self, tenant: str) -> None:
        (self._costly if self._is_costly(tenant) else self._quick).submit(self._take_turn, tenant)

    def _take_turn(self, tenant: str) -> None:
        with self._lock:
            waiting_tasks = self._waiting[tenant]
            while len(waiting_tasks) > 1 and waiting_tasks[0].future.cancelled():
                waiting_tasks.popleft()  # a withdrawn task must not use up the tenant's place in the round-robin
            task, future, _ = waiting_tasks.popleft()
        wanted = future.set_running_or_notify_cancel()
        result, seconds = self._run(task) if wanted else (b"", 0)
        with self._lock:
            if seconds > _COSTLY:
                self._costly_until = {each: end for each, end in self._costly_until.items() if self._is_costly(each)}
                self._costly_until[tenant] = time.monotonic() + _COSTLY_FOR
                for waiting in self._waiting[tenant]:
                    if not waiting.patient:
                        waiting.future.cancel()
            if self._waiting[tenant]:
                self._queue_turn(tenant)
            else:
                del self._waiting[tenant]
        if isinstance(result, Exception):
            future.set_exception(result)
        elif wanted:
            future.set_result(result)

    def _run(self, task: _Task) -> tuple[bytes | Exception, float]:
        try:
            with self._helpers.borrow() as helper:
                try:
                    return helper.ask(task)
                except (EOFError, OSError):
                    status = helper.close()
        except Exception as error:
            return error, 0
        if status in _ENDED_BY:
            return TemplateFailed(_ENDED_BY[status]), inf
        return Unavailable(f"The process that runs templates ended with status {status}."), inf


renderer = Renderer()
_compiled: set[bytes] = set()  # digests of templates that were found good


def rendering_of(
    template: str, tenant: str, message_id: str, event_type: str, payload: bytes, settings: Settings, *, as_json: bool
) -> Rendering:
    timestamp = rfc3339(created_at_of(message_id))
    return Rendering(template, payload, event_type, message_id, timestamp, tenant, settings.max_payload_bytes, as_json)


def check_template(tenant: str, given: str | None) -> str | None:
    """The template as it is stored. Call it before the transaction that saves it, where a second call is instant."""
    if (template := clean_template(given)) and (digest := sha256(template.encode()).digest()) not in _compiled:
        try:
            renderer.wait_for(tenant, template)
        except TemplateFailed as failure:
            raise Invalid("template", failure.problem) from None
        if len(_compiled) >= _MOST_REMEMBERED:
            _compiled.clear()
        _compiled.add(digest)
    return template
