"""The result of an attempt, which goes to the database, to event subscribers and to the log."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from ..protocol.outcomes import AttemptFailed, ErrorCode, Outcome
from ..settings import Settings
from ..shaping.templates import TemplateFailed
from ..tracing.span import Span
from ..values.ids import created_at_of
from ..values.statuses import Status
from .claim import FAST_WITHIN, Claim

log = logging.getLogger("webhooks_admin.attempts")

_FAST_MS = FAST_WITHIN // timedelta(milliseconds=1)


@dataclass(slots=True)
class Result:
    """A claim together with the outcome of its attempt."""

    claim: Claim
    outcome: Outcome
    started_at: datetime
    duration_ms: int
    started: bool = True
    # These two are set when the result is recorded.
    status: Status = Status.SENDING
    next_attempt_at: datetime | None = None

    @classmethod
    def not_started(cls, claim: Claim) -> "Result":
        """Give a claim back because no request was made. The delivery waits again, and no attempt is used."""
        return cls(claim, Outcome(ErrorCode.UNEXPECTED), claim.expires_at, 0, started=False)

    @classmethod
    def of_lease(cls, claim: Claim, outcome: Outcome, ended_at: datetime) -> "Result":
        """Return the result of a pulled delivery, whose attempt began when it was pulled."""
        pulled_at = created_at_of(claim.id)
        return cls(claim, outcome, pulled_at, max(0, (ended_at - pulled_at) // timedelta(milliseconds=1)))

    @property
    def ended_at(self) -> datetime:
        return self.started_at + timedelta(milliseconds=self.duration_ms)

    @property
    def was_fast(self) -> bool:
        return self.outcome.accepted and self.duration_ms <= _FAST_MS

    def found_gone(self, current_url: str, settings: Settings) -> bool:
        """Return whether the receiver answered 410 Gone at the URL that the endpoint still has, which disables it."""
        gone = self.outcome.status_code == 410 and not self.outcome.accepted
        return gone and settings.disable_on_gone and self.claim.target.url == current_url

    def facts(self) -> dict[str, Any]:
        """Return the ids and codes for events, alerts and the log. They hold no free text of a user or a receiver."""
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

    def span(self) -> Span:
        """Describe the recorded attempt for a trace."""
        claim, attributes = self.claim, self.facts() | {"status": self.status}
        error_code = attributes.pop("error_code")
        traceparent = claim.content.traceparent if claim.content else claim.traceparent  # It may not have been opened.
        return Span("attempt", claim.message_id, traceparent, self.started_at, self.ended_at, attributes, error_code)


def worker_lost() -> Outcome:
    """Return the outcome of an attempt whose claim expired before a result was recorded."""
    return Outcome(
        ErrorCode.WORKER_LOST,
        "The worker did not record this attempt in time, so the request may or may not have arrived. "
        "Check whether it was killed or frozen, or could not reach the database.",
    )


def template_failed(failure: TemplateFailed) -> AttemptFailed:
    return AttemptFailed(ErrorCode.TEMPLATE, f"The template {failure.problem} Nothing was sent.")


def log_attempts(results: Iterable[Result]) -> None:
    if log.isEnabledFor(logging.INFO):
        for result in results:
            fields = {**result.facts(), "status": result.status, "duration_ms": result.duration_ms}
            if result.claim.traceparent:
                fields["traceparent"] = result.claim.traceparent
            # `log.info` would be slower, because it searches the stack for its caller every time.
            log.handle(
                log.makeRecord(log.name, logging.INFO, __file__, 0, "attempt", (), None, extra={"fields": fields})
            )
