"""Compiles and renders templates in helper processes, which the tenants share round-robin."""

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
_COSTLY = 0.1  # a task that takes more seconds of CPU time than this makes its tenant count as costly
_COSTLY_FOR = 10  # seconds for which the tenant then counts as costly
_MAX_REMEMBERED = 10_000
_PROBLEM_BY_EXIT_STATUS = {
    -signal.SIGPROF: "takes more time than is allowed.",
    -signal.SIGABRT: template_helper.TOO_MUCH_MEMORY,
    -signal.SIGSEGV: "nests values too deeply, or puts one inside itself.",
}

_Task = Rendering | str  # a string is a template's text, which is only compiled


class _Waiting(NamedTuple):
    task: _Task
    future: Future[bytes]
    may_wait: bool  # if False, the task is cancelled rather than queued behind a costly task of its tenant


class Renderer:
    """Queues templates for the helper processes. It starts no thread and no process until it gets a template.

    Each tenant has at most one task running, and goes to the back of the queue after each task. All tenants that have
    recently run a slow template share a single helper process, so the other helpers stay free for the other tenants.
    """

    def __init__(self) -> None:
        self._helpers = Helpers(template_helper.__name__, most_idle=_QUICK_AT_ONCE + _COSTLY_AT_ONCE, wait=0)
        self._quick = ThreadPoolExecutor(_QUICK_AT_ONCE, "templates")
        self._costly = ThreadPoolExecutor(_COSTLY_AT_ONCE, "templates-costly")
        self._lock = threading.Lock()
        self._waiting: dict[str, deque[_Waiting]] = {}  # by tenant, while the tenant has a task queued or running
        self._costly_until: dict[str, float] = {}

    def submit(self, tenant: str, task: _Task, *, may_wait: bool = True) -> Future[bytes]:
        """Queue a task and return a future of the rendered body. Cancelling the future withdraws the task.

        The future raises `TemplateFailed` if the template is at fault, and `Unavailable` if the helper process is.
        """
        future: Future[bytes] = Future()
        with self._lock:
            if tenant not in self._waiting:
                self._schedule(tenant)
            elif not may_wait and self._is_costly(tenant):
                future.cancel()
            self._waiting.setdefault(tenant, deque()).append(_Waiting(task, future, may_wait))
        return future

    def wait_for(self, tenant: str, task: _Task) -> bytes:
        """Run a task for a web request and return the body. Fail rather than wait for the tenant's slow templates."""
        try:
            return self.submit(tenant, task, may_wait=False).result()
        except CancelledError:
            raise TemplateFailed("was not run, because a slow one of this tenant was running. Try again.") from None

    def _is_costly(self, tenant: str) -> bool:
        return self._costly_until.get(tenant, 0) > time.monotonic()

    def _schedule(self, tenant: str) -> None:
        (self._costly if self._is_costly(tenant) else self._quick).submit(self._run_next, tenant)

    def _run_next(self, tenant: str) -> None:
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
                    if not waiting.may_wait:
                        waiting.future.cancel()
            if self._waiting[tenant]:
                self._schedule(tenant)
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
        if status in _PROBLEM_BY_EXIT_STATUS:
            return TemplateFailed(_PROBLEM_BY_EXIT_STATUS[status]), inf
        return Unavailable(f"The process that runs templates ended with status {status}."), inf


renderer = Renderer()
_compiled: set[bytes] = set()  # the digests of templates that compiled without an error


def rendering_of(
    template: str, tenant: str, message_id: str, event_type: str, payload: bytes, settings: Settings, *, as_json: bool
) -> Rendering:
    timestamp = rfc3339(created_at_of(message_id))
    return Rendering(template, payload, event_type, message_id, timestamp, tenant, settings.max_payload_bytes, as_json)


def check_template(tenant: str, given: str | None) -> str | None:
    """Return the template in the form in which it is stored, or raise `Invalid` if it does not compile.

    Compiling can be slow, so call this once before the transaction that saves the template. Success is remembered, and
    a second call inside the transaction returns at once.
    """
    if (template := clean_template(given)) and (digest := sha256(template.encode()).digest()) not in _compiled:
        try:
            renderer.wait_for(tenant, template)
        except TemplateFailed as failure:
            raise Invalid("template", failure.problem) from None
        if len(_compiled) >= _MAX_REMEMBERED:
            _compiled.clear()
        _compiled.add(digest)
    return template
