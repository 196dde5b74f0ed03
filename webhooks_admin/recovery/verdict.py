"""Decides what a page says about a redelivery run or a recovery.

The decision is a pure function of `Facts`, and makes no queries.
"""

from dataclasses import dataclass
from enum import Enum, auto

from ..db.models import Redelivery
from ..values.statuses import RedeliveryStatus


class Verdict(Enum):
    TAKING_BACK = auto()
    QUEUEING = auto()
    STOPPED_BUT_SENDING = auto()
    STOPPED = auto()
    STILL_FAILING = auto()
    UNDER_WAY = auto()
    MISSED_AGAIN = auto()
    CUT_SHORT = auto()
    LEFT_OUT = auto()
    PRUNED = auto()
    ARRIVED = auto()  # the only verdict that is shown as a success
    NOTHING_TO_QUEUE = auto()


@dataclass(frozen=True, kw_only=True)
class Facts:
    """The state of a run or a recovery. Its outcomes cover the deliveries that it queued and those that it retried."""

    status: str  # a `RedeliveryStatus`
    taking_back: bool
    queued: int
    skipped_pruned: int
    arrived: int
    waiting: int
    missed_again: int
    taken_back: int
    still_failing: int = 0  # how many of `waiting` are for endpoints that have failed again since the job began
    cut_short: bool = False  # whether any run of a recovery was stopped
    left_out: int = 0  # missed deliveries outside the job's range

    @property
    def total(self) -> int:
        return self.arrived + self.waiting + self.missed_again + self.taken_back


def facts_of_run(run: Redelivery, *, is_failing: bool = False, left_out: int = 0) -> Facts:
    return Facts(
        status=run.status,
        taking_back=run.taking_back,
        queued=run.queued,
        skipped_pruned=run.skipped_pruned,
        arrived=run.all_arrived,
        waiting=run.all_waiting,
        missed_again=run.all_missed_again,
        taken_back=run.taken_back,
        still_failing=run.all_waiting if is_failing else 0,
        left_out=left_out,
    )


def verdict(facts: Facts) -> Verdict:
    """Return the first verdict that holds. The status `finished` alone means only that everything is queued."""
    stopped = facts.status == RedeliveryStatus.STOPPED
    conditions = {
        Verdict.TAKING_BACK: facts.taking_back,
        Verdict.QUEUEING: facts.status == RedeliveryStatus.RUNNING,
        Verdict.STOPPED_BUT_SENDING: stopped and facts.waiting,
        Verdict.STOPPED: stopped,
        Verdict.STILL_FAILING: facts.still_failing,
        Verdict.UNDER_WAY: facts.waiting,
        Verdict.MISSED_AGAIN: facts.missed_again,
        Verdict.CUT_SHORT: facts.cut_short or facts.taken_back,
        Verdict.LEFT_OUT: facts.left_out,
        Verdict.PRUNED: facts.skipped_pruned,
        Verdict.ARRIVED: facts.arrived,
    }
    return next((found for found, holds in conditions.items() if holds), Verdict.NOTHING_TO_QUEUE)
