"""Describes a pulled delivery, and the two calls that pull deliveries and report their results."""

import json
import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

from ..calls import Call, body_fields

log = logging.getLogger("webhooks_admin_client.pulling")

MAX_LIMIT = 100  # The most deliveries in one pull, and the most results in one report.
MAX_EXCERPT = 4096

# These are in seconds.
LEASE = 60
MAX_LEASE = 600
LONG_WAIT = 25  # Many proxies close a connection that has been silent for 30 s.
ANSWER_TIME = 15  # How long the service may take to answer, apart from the wait that a pull asks for.


@dataclass(kw_only=True, eq=False)
class PulledDelivery:
    """A delivery with the body and the signed headers that a request would have carried.

    Handle it inside `with delivery:`. Its result is then a success, or a failure if the block raises an exception.
    """

    receipt: str = field(repr=False)
    message_id: str
    event_type: str
    headers: dict[str, str] = field(repr=False)
    body: str = field(repr=False)
    status_code: int | None = None
    excerpt: str | None = None

    def json(self) -> Any:
        return json.loads(self.body)

    def set_result(self, status_code: int = 200, excerpt: str | None = None) -> None:
        """Set the result that will be reported. The service judges `status_code` as it does a receiver's response."""
        # This is checked here because the service would refuse the whole report, with the results of other deliveries.
        if not is_final_status(status_code):
            raise ValueError(f"A result's status code must be a whole number from 200 to 599, not {status_code!r}.")
        self.status_code, self.excerpt = status_code, None if excerpt is None else str(excerpt)[:MAX_EXCERPT]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, raised: type[BaseException] | None, *_: object) -> None:
        if raised and (self.status_code or 200) < 300:
            # The exception's message is left out, because it may hold the consumer's own secrets.
            self.set_result(500, f"The consumer raised {raised.__name__}.")
        elif self.status_code is None:
            self.set_result(200)


@dataclass(frozen=True, kw_only=True)
class Reported:
    """How many results the service recorded, and how many it ignored because their receipts were no longer valid."""

    recorded: int
    stale: int


def warn_of_stale(reported: Reported) -> None:
    if reported.stale:
        # Results are also stale if they were recorded by an earlier report whose answer was lost.
        log.warning("Results that the service ignored as stale: %d. Their deliveries may come again.", reported.stale)


def is_final_status(status_code: object) -> bool:
    return isinstance(status_code, int) and 200 <= status_code <= 599


def pull_call(url: str, limit: int, wait: int, lease: int) -> Call[list[PulledDelivery]]:
    body = body_fields(limit=limit, wait=wait, lease=lease)
    return Call(list[PulledDelivery], "POST", f"{url}/pull/messages", body, read_timeout=wait + ANSWER_TIME)


def report_call(url: str, deliveries: Iterable[PulledDelivery]) -> Call[Reported]:
    results = [
        {"receipt": each.receipt, "status_code": each.status_code or 200}
        | ({"excerpt": each.excerpt} if each.excerpt else {})
        for each in deliveries
    ]
    return Call(Reported, "POST", f"{url}/pull/results", body_fields(results=results), read_timeout=ANSWER_TIME)
