"""The overview's answer to "is it us or them?". It decides from facts, and reads nothing itself."""

from dataclasses import dataclass
from enum import Enum, auto

from .correlated_failures import Wave


class QueueState(Enum):
    USABLE = auto()
    SLOW = auto()  # no answer yet
    UNUSABLE = auto()  # down, read-only, full or locked


class Finding(Enum):
    """In the order in which they are told."""

    NO_WORKER = auto()
    QUEUE_UNUSABLE = auto()
    QUEUE_SLOW = auto()
    WORKER_DIFFERS = auto()
    OWN_ERRORS = auto()
    WAVE_OF_FAILURES = auto()
    LATE = auto()
    WENT_NOWHERE = auto()
    ENDPOINTS_IN_TROUBLE = auto()
    NOT_RESENT = auto()
    ALL_IS_WELL = auto()


@dataclass(frozen=True, kw_only=True)
class Facts:
    workers: int  # alive and sending
    queue: QueueState
    differing_workers: int  # and later web processes, whose settings or schemes are not the installation's
    own_errors: bool  # attempts have just failed with an error code that is our fault
    wave: Wave | None
    succeeding: int  # endpoints with a recent success since the wave began
    late: bool  # deliveries are overdue, although nothing holds them and their endpoint is not failing
    troubled: int  # endpoints that are disabled, paused, failing, throttled or cannot sign
    not_resent: int  # endpoints with missed deliveries that are neither resent, pruned nor dismissed
    published: bool  # ever, tests aside
    routed: bool  # whether any of that was for an endpoint


def verdict(facts: Facts) -> list[Finding]:
    """The gravest first. Endpoints are blamed only while nothing points at us. Empty before the first message."""
    ours = {
        Finding.NO_WORKER: not facts.workers,
        Finding.QUEUE_UNUSABLE: facts.queue is QueueState.UNUSABLE,
        Finding.QUEUE_SLOW: facts.queue is QueueState.SLOW,
        Finding.WORKER_DIFFERS: facts.differing_workers > 0,
        Finding.OWN_ERRORS: facts.own_errors,
        Finding.WAVE_OF_FAILURES: bool(facts.wave and facts.wave.outweighs(facts.succeeding)),
        Finding.LATE: facts.late and facts.workers > 0,  # without a worker it says nothing new
    }
    points_at_us = any(ours.values())
    others = {
        Finding.WENT_NOWHERE: facts.published and not facts.routed,
        Finding.ENDPOINTS_IN_TROUBLE: facts.troubled > 0 and not points_at_us,
        # Beside other trouble it is no news, and its list says enough.
        Finding.NOT_RESENT: facts.not_resent > 0 and not (points_at_us or facts.troubled),
    }
    found = [finding for finding, holds in (ours | others).items() if holds]
    return found or ([Finding.ALL_IS_WELL] if facts.published else [])
