"""Passes this service's events to the Pyramid subscribers in the modules that `pyramid.includes` names."""

import logging
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..db.store import Store
from ..errors import Misconfigured
from ..events import Event
from ..settings import read_section

log = logging.getLogger(__name__)

Announce = Callable[[Sequence[Event]], None]


def connect(store: Store, config: Any = None, *, ini_file: Path | None = None) -> Any:
    """Include the users' modules in the Pyramid configurator `config`, and send the store's events to them.

    Without `config`, a new configurator is made with the settings from `ini_file` or WEBHOOKS_CONFIG, so that a module
    finds its settings in every kind of process. Returns the Pyramid registry, or None if no module is included.
    """
    if not store.settings.includes:
        return None
    if config is None:
        from pyramid.config import Configurator

        config = Configurator()
        config.add_settings(read_section("app:main", ini_file))
    for name in store.settings.includes:
        with _reporting_failure_of(name):
            config.include(name)
    with _reporting_failure_of(", ".join(store.settings.includes)):
        config.commit()
    store.announce = lambda events: _notify(config.registry, events)
    return config.registry


@contextmanager
def _reporting_failure_of(modules: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise Misconfigured(f"Cannot include {modules} ({type(error).__name__}: {error}).") from error


def _notify(registry: Any, events: Sequence[Event]) -> None:
    from zope.interface import providedBy

    for event in events:
        # `registry.notify` is not used, because there the first exception would skip the remaining subscribers.
        for subscriber in registry.adapters.subscriptions([providedBy(event)], None):
            try:
                subscriber(event)
            except BaseException:
                log.exception("A subscriber to %s failed.", type(event).__name__)


class InBackground:
    """Calls the subscribers on a separate thread, so that a slow one delays deliveries only when it is far behind."""

    def __init__(self, announce: Announce) -> None:
        self._announce = announce
        self._groups: queue.Queue[Sequence[Event]] = queue.Queue(maxsize=1000)
        self._started = threading.Lock()

    def __call__(self, events: Sequence[Event]) -> None:
        # The thread starts at the first call, which comes after any fork.
        if self._started.acquire(blocking=False):
            threading.Thread(target=self._run, name="subscribers", daemon=True).start()
        self._groups.put(events)

    def finish(self) -> None:
        self._groups.join()

    def _run(self) -> None:
        while True:
            self._announce(self._groups.get())
            self._groups.task_done()
