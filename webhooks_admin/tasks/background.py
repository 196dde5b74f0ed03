"""Runs long tasks in the background, so that they never delay the jobs that wake a worker for deliveries."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from huey.api import Task


class BackgroundTasks:
    """Runs each kind of task on a thread of its own, in order, so that no kind waits for another."""

    def __init__(self, run: Callable[[Task], None]) -> None:
        self._run = run
        self._lock = threading.Lock()
        self._threads: dict[str, ThreadPoolExecutor] = {}
        self._waiting: set[tuple[object, ...]] = set()

    def submit(self, task: Task) -> None:
        """Run a task later. It is dropped if an identical task is still waiting, so that sweeps do not pile up."""
        with self._lock:
            if _identity(task) in self._waiting:
                return
            self._waiting.add(_identity(task))
            if task.name not in self._threads:
                self._threads[task.name] = ThreadPoolExecutor(1, thread_name_prefix=task.name)
            self._threads[task.name].submit(self._start, task)

    def finish(self) -> None:
        """Wait for every task that has been submitted."""
        with self._lock:
            threads, self._threads = self._threads, {}
        for thread in threads.values():
            thread.shutdown()

    def _start(self, task: Task) -> None:
        with self._lock:
            self._waiting.remove(_identity(task))
        self._run(task)


def _identity(task: Task) -> tuple[object, ...]:
    return (task.name, *task.args)
