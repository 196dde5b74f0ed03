"""The notice that follows the Cancel button of a redelivery run or a recovery."""

from ....db.models import Recovery, Redelivery
from ....db.store import Transaction
from ....presentation.quantities import counted
from ....recovery.waiting import can_take_back
from ....values.statuses import RedeliveryStatus


def cancel_notice(tx: Transaction, job: Redelivery | Recovery, waiting: int) -> str:
    """Say what cancelling the job will do, given how many of its deliveries are waiting. Call it before cancelling."""
    if can_take_back(tx, job):
        return "Deliveries that have had no attempt are taken back."
    if waiting:
        return f"Nothing could be taken back, so {counted(waiting, 'delivery goes', 'deliveries go')} on."
    if job.status == RedeliveryStatus.RUNNING:
        return "Nothing more is queued."
    return "Nothing was waiting, so nothing was cancelled."
