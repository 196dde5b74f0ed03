"""An attempt on its way: the claim that allows it, and the result that goes to the database and the log."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from operator import attrgetter
from typing import Any, NamedTuple

from ..rules.outcomes import ErrorCode, Outcome
from ..rules.statuses import Status
from ..scheduling.due import DueRow
from ..scheduling.exemptions import Why
from ..scheduling.rows import EndpointRow, QueuedRow
from ..settings import Settings
from .capacity import PROMPT_WITHIN, Content, Slot

log = logging.getLogger("webhooks_admin.attempts")

_PROMPT_MS = PROMPT_WITHIN // timedelta(milliseconds=1)


class Target(NamedTuple):
    """Where and how to send: columns of `Endpoint`, by name. Equal for as long as the endpoint is not edited."""

    id: str
    tenant: str
    revision: int
    url: str
    timeout: float | None
    accepted_statuses: tuple[int, ...]
    signing: str
    signature_header: str | None
    key_id: str | None
    template: str | None
    sealed: bytes
    grace_ends_at: datetime | None

    @classmethod
    def of(cls, endpoint: EndpointRow) -> "Target":
        return cls._make(_read_target(endpoint))


_read_target = attrgetter(*Target._fields)


@dataclass(slots=True)
class Claim:
    """The right to make one attempt of a delivery until `expires_at`, with everything that the attempt needs."""

    delivery_id: str
    message_id: str
    event_type: str
    series: int
    number: int
    priority: int
    size: int
    target: Target
    token: str
    expires_at: datetime
    content: Content | None = None  # until the attempt begins
    payload: bytes | None = None  # during the attempt, the body that is sent
    traceparent: str | None = None
    exemption: Why | None = None
    held_since: datetime | None = None  # by the breaker that it is exempt from
    ordered: bool = False  # whether the next of a line may be waiting for its result
    slot: Slot | None = None  # in the worker that made the claim

    @classmethod
    def of(cls, row: DueRow | QueuedRow, target: Target, token: str, expires_at: datetime) -> "Claim":
        about = row.id, row.message_id, row.event_type, row.series, row.attempts + 1, row.priority, row.payload_size
        return cls(*about, target, token, expires_at)

    def open(self) -> None:
        """Decrypt the payload. Whoever makes the attempt does that, and not the thread that every claim waits for."""
        if content := self.content:
            self.content, self.payload, self.traceparent = None, content.payload(), content.traceparent


@dataclass(slots=True)
class Result:
    """A claim with the outcome of its attempt."""

    claim: Claim
    outcome: Outcome
    started_at: datetime
    duration_ms: int
    # Decided when it is recorded.
    status: Status = Status.SENDING
    next_attempt_at: datetime | None = None

    @property
    def ended_at(self) -> datetime:
        return self.started_at + timedelta(milliseconds=self.duration_ms)

    @property
    def was_prompt(self) -> bool:
        return self.outcome.accepted and self.duration_ms <= _PROMPT_MS

    def found_gone(self, current_url: str, settings: Settings) -> bool:
        gone = self.outcome.status_code == 410 and not self.outcome.accepted
        return gone and settings.disable_on_gone and self.claim.target.url == current_url

    def facts(self) -> dict[str, Any]:
        """For events, alerts and the log: ids and codes, and nothing that a user or a receiver wrote freely."""
        claim, outcome = self.claim, self.outcome
        return {
            "tenant": claim.target.tenant,
            "endpoint_id": claim.target.id,
            "message_id": claim.message_id,
            "delivery_id": claim.delivery_id,
            "event_type": claim.event_type,
            "attempt": claim.number,
            "status_code": outcome.status_code,
            "error_code": outcome.error_code,
        }


def worker_lost() -> Outcome:
    return Outcome(
        ErrorCode.WORKER_LOST,
        "The worker did not record this attempt in time, so the request may or may not have arrived. "
        "Check whether it was killed or frozen, or could not reach the database.",
    )


def log_attempts(results: Iterable[Result]) -> None:
    if log.isEnabledFor(logging.INFO):
        for result in results:
            fields = {**result.facts(), "status": result.status, "duration_ms": result.duration_ms}
            if result.claim.traceparent:
                fields["traceparent"] = result.claim.traceparent
            # Not `log.info`, which searches the stack for its caller every time.
            log.handle(
                log.makeRecord(log.name, logging.INFO, __file__, 0, "attempt", (), None, extra={"fields": fields})
            )
