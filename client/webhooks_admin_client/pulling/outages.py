"""Decides whether a long-running consumer tries the service again after a failed call, and how soon."""

import random

from ..errors import ApiError, WebhooksError
from .deliveries import log

# These are in seconds. The delays stay short, because a result is only of use until its lease ends.
FIRST_DELAY = 0.25
MAX_DELAY = 5
MAX_RETRY_AFTER = 60


class Outages:
    """Follows whether the service answers, and logs the start and the end of each outage."""

    def __init__(self) -> None:
        self._has_answered = False
        self._delay = 0.0  # This is 0 while the service answers.

    def note_answer(self) -> None:
        if self._delay:
            log.info("The service answers again.")
        self._has_answered, self._delay = True, 0

    def delay_after(self, error: WebhooksError) -> float:
        """Return the seconds to wait before the next try, or raise the error if waiting cannot help."""
        asked = 0
        if isinstance(error, ApiError):
            if not self._may_pass(error):
                raise error
            asked = min(error.retry_after or 0, MAX_RETRY_AFTER)
        if not self._delay:
            log.warning("A call to the service failed, and is repeated until it succeeds. %s", error)
        self._delay = min(max(2 * self._delay, FIRST_DELAY), MAX_DELAY)
        return max(asked, self._delay * random.uniform(0.5, 1))

    def _may_pass(self, error: ApiError) -> bool:
        # A proxy's error page means a wrong URL at first. Once the URL has worked, it means that the service is away.
        return error.status in (408, 429) or error.status >= 500 or (self._has_answered and is_foreign(error))


def is_foreign(error: ApiError) -> bool:
    return error.code == "unexpected_answer"
