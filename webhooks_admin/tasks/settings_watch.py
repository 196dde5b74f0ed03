"""Keeps a worker from acting on settings that the installation does not have.

A worker's connections, limits and queue are made from its settings at the start. So when a value that it has taken
from the installation changes, it starts again rather than changing them while it runs.
"""

import contextlib
import logging
import time

from ..db.shared_settings import AWAITS_WEB_PROCESS
from ..db.store import Store
from ..errors import Unavailable
from ..settings.sharing import act_alike

log = logging.getLogger(__name__)

# A worker claims nothing without having looked at the installation's settings within so many seconds. A starting web
# process waits as long before it takes a request, so no message that it accepts is sent by the settings before it.
FRESH_FOR = 0.1
_WHILE_WAITING = 0.25


class SettingsWatch:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._fresh_until = 0.0

    def is_out_of_date(self) -> bool:
        """Raises `Unavailable` while that cannot be told."""
        if (now := time.monotonic()) < self._fresh_until:
            return False
        if not act_alike(self._store.settings, self._store.settings_in_force()):
            return True
        self._fresh_until = now + FRESH_FOR
        return False


def wait_until_settings_are_known(store: Store) -> None:
    """Returns at once, except between an upgrade and the first start of a web process."""
    if store.shared_settings().awaits_web_process:
        log.warning("%s", AWAITS_WEB_PROCESS)
        while _awaits_web_process(store):
            time.sleep(_WHILE_WAITING)
    store.settings = store.settings_in_force()


def _awaits_web_process(store: Store) -> bool:
    with contextlib.suppress(Unavailable):
        return store.shared_settings().awaits_web_process
    return True
