"""Decides which banners the overview shows, and so whether a problem lies with this service or with receivers.

The decision is a pure function of `Facts`, and makes no queries.
"""

from dataclasses import dataclass
from enum import Enum, auto

from .correlated_failures import FailureGroup


class QueueState(Enum):
    USABLE = auto()
    SLOW = auto()  # the test write to the queue has not finished yet
    UNUSABLE = auto()  # down, read-only, full or locked


class Finding(Enum):
    """A conclusion that the overview can show as a banner. The members are in display order."""

    NO_WORKER = auto()
    QUEUE_UNUSABLE = auto()
    QUEUE_SLOW = auto()
    WORKER_DIFFERS = auto()
    SENDING_SIDE_ERRORS = auto()
    CORRELATED_FAILURES = auto()
    LATE = auto()
    FROZEN = auto()
    WENT_NOWHERE = auto()
    ENDPOINTS_IN_TROUBLE = auto()
    NOT_RESENT = auto()
    ALL_IS_WELL = auto()


@dataclass(frozen=True, kw_only=True)
class Facts:
    workers: int  # the number of running workers
    queue: QueueState
    frozen: bool  # whether any freeze is in force
    differing_workers: int  # workers and web processes whose settings or signing schemes differ from the installation's
    sending_side_errors: bool  # whether recent attempts failed with an error on the sending side
    failure_group: FailureGroup | None
    succeeding: int  # endpoints with a recent success since the correlated failures began
    late: bool  # whether deliveries are overdue for an endpoint that is neither held nor failing
    troubled: int  # endpoints that are disabled, paused, failing, stuck, throttled or cannot sign
    not_resent: int  # endpoints with missed deliveries that are neither resent, pruned nor dismissed
    published: bool  # whether any message other than a test has been published
    routed: bool  # whether any such message matched an endpoint


def verdict(facts: Facts) -> list[Finding]:
    """Return the findings for the overview, most serious first.

    Endpoints are reported as the problem only if nothing suggests a problem in this service. The list is empty if
    nothing is wrong and no message has been published yet.
    """
    own = service_problems(facts)
    sending_works = not (own or facts.frozen)
    others = {
        Finding.FROZEN: facts.frozen,
        Finding.WENT_NOWHERE: facts.published and not facts.routed,
        Finding.ENDPOINTS_IN_TROUBLE: facts.troubled > 0 and sending_works,
        # This banner is left out when there is another problem, since the overview lists the missed deliveries anyway.
        Finding.NOT_RESENT: facts.not_resent > 0 and sending_works and not facts.troubled,
    }
    found = own + [finding for finding, holds in others.items() if holds]
    return found or ([Finding.ALL_IS_WELL] if facts.published else [])


def service_problems(facts: Facts) -> list[Finding]:
    """Return the findings that point at this service, and not at receivers."""
    problems = {
        Finding.NO_WORKER: not facts.workers,
        Finding.QUEUE_UNUSABLE: facts.queue is QueueState.UNUSABLE,
        Finding.QUEUE_SLOW: facts.queue is QueueState.SLOW,
        Finding.WORKER_DIFFERS: facts.differing_workers > 0,
        Finding.SENDING_SIDE_ERRORS: facts.sending_side_errors,
        Finding.CORRELATED_FAILURES: bool(
            facts.failure_group and facts.failure_group.suggests_common_cause(facts.succeeding)
        ),
        Finding.LATE: facts.late and facts.workers > 0,  # with no worker, NO_WORKER explains the delay
    }
    return [finding for finding, holds in problems.items() if holds]
