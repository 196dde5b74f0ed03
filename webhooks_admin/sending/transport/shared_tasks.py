"""Limits slow preparatory work, such as name lookups, so that one tenant cannot make the other tenants wait for it."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from .progress import Progress

K = TypeVar("K")
V = TypeVar("V")


class SharedTasks(Generic[K, V]):
    """Runs `work(key)` in at most `limit` tasks at a time, of which one tenant may have started at most half.

    Requests that need the same key share one task. A task runs to its end even if every request stops waiting for it.
    """

    def __init__(self, work: Callable[[K], Coroutine[None, None, V]], limit: int) -> None:
        self._work = work
        self._limit_per_tenant = limit // 2
        self._slots = asyncio.Semaphore(limit)
        self._slots_by_tenant: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._running: dict[K, asyncio.Task[V]] = {}

    async def start(self, key: K, progress: Progress) -> asyncio.Future[V]:
        """Return a future of the result for `key`. The request's deadline is paused until the task can start."""
        if key not in self._running:
            own_slots = self._slots_by_tenant.setdefault(progress.tenant, asyncio.Semaphore(self._limit_per_tenant))
            async with AsyncExitStack() as slots:
                with progress.preparing():
                    await slots.enter_async_context(own_slots)
                    await slots.enter_async_context(self._slots)
                if key not in self._running:
                    task = self._running[key] = asyncio.create_task(self._run(key, slots.pop_all()))
                    # Reading the exception keeps asyncio from logging it when no request is waiting any more.
                    task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return asyncio.shield(self._running[key])

    async def _run(self, key: K, slots: AsyncExitStack) -> V:
        async with slots:
            try:
                return await self._work(key)
            finally:
                del self._running[key]
