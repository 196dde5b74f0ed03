"""Notices when the installation's shared settings no longer match those that this worker started with.

A worker builds its connections, limits and queue from its settings when it starts. So when a value that it took from
the installation changes, the worker restarts instead of changing those while it runs.
"""

import contextlib
import logging
import time

from ..db.shared_settings import AWAITS_WEB_PROCESS
from ..db.store import Store
from ..errors import Unavailable
from ..settings.sharing import have_same_effect

log = logging.getLogger(__name__)

# A worker claims nothing unless it has read the installation's settings within this many seconds. A web process that
# starts waits equally long before it takes requests, so no message that it accepts is sent with the older settings.
FRESH_FOR = 0.1
_WHILE_WAITING = 0.25


class SettingsWatch:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._fresh_until = 0.0

    def is_out_of_date(self) -> bool:
        """Return whether the worker must restart. Raise `Unavailable` while the database cannot be asked."""
        if (now := time.monotonic()) < self._fresh_until:
            return False
        if not have_same_effect(self._store.settings, self._store.settings_in_force()):
            return True
        self._fresh_until = now + FRESH_FOR
        return False


def wait_until_settings_are_known(store: Store) -> None:
    """Wait until a web process has stored the installation's settings. That wait happens only after an upgrade."""
    if store.shared_settings().awaits_web_process:
        log.warning("%s", AWAITS_WEB_PROCESS)
        while _awaits_web_process(store):
            time.sleep(_WHILE_WAITING)
    store.settings = store.settings_in_force()


def _awaits_web_process(store: Store) -> bool:
    with contextlib.suppress(Unavailable):
        return store.shared_settings().awaits_web_process
    return True
