"""Keeps a worker that was started without its settings from failing what the web process accepts."""

import logging

from ..services.reports import workers
from ..settings import Settings
from ..settings.sending import differences, is_unconfigured, lacks_reach, profile_of
from ..storage.store import Transaction

log = logging.getLogger(__name__)


class Standby:
    """Is `on` while this worker has no sending settings, and the web process has some that decide what can be reached.

    The worker waits instead of ending, since the two start in any order and the web's record may be an old one.
    """

    def __init__(self, settings: Settings) -> None:
        self._profile = profile_of(settings)
        self._applies = self.on = is_unconfigured(settings)  # until the first check says otherwise
        self._told = False

    def check(self, tx: Transaction) -> None:
        if not self._applies:
            return
        web = workers.web_process(tx)
        self.on = lacks_reach(self._profile, web.profile)
        if self.on and not self._told:
            log.error(
                "This worker was given no settings, so it sends nothing: %s. Stop it, and start it as: %s",
                "; ".join(map(str, differences(self._profile, web.profile))),
                web.worker_command,
            )
        elif self._told and not self.on:
            log.info("The web process has been started with settings like this worker's, so it goes back to work.")
        self._told = self.on
