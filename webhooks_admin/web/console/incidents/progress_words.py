"""Chooses the words that describe a retraction's progress. They depend only on the retraction's status and counts."""

from typing import NamedTuple

from ....db.models import Retraction
from ....presentation.quantities import counted
from ....values.statuses import RetractionStatus


class Words(NamedTuple):
    label: str  # of the badge
    tone: str
    icon: str
    title: str
    text: str


def describe(retraction: Retraction) -> Words:
    if retraction.status == RetractionStatus.UNDONE:
        return _describe_undo(retraction)
    if retraction.status == RetractionStatus.RUNNING:
        text = "None of them will be sent, even if a freeze is lifted. You can leave this page."
        return Words("Running", "info", "arrow-repeat", "The messages are retracted, and are being cancelled", text)
    if not retraction.messages:
        text = "No message that it selects was published in its range."
        return Words("Finished", "quiet", "inbox", "There was nothing to retract", text)
    title = f"{counted(retraction.messages, 'message is', 'messages are')} retracted"
    cancelled = f"{_deliveries_were(retraction.cancelled)} cancelled."
    if not retraction.already_sent:
        return Words("Finished", "good", "check-circle-fill", f"{title}, and nothing had gone out", cancelled)
    title += f", but {counted(retraction.already_sent, 'delivery', 'deliveries')} had already gone out"
    text = f"{cancelled} Receivers may have acted on what had gone out, so tell the tenants that are listed below."
    return Words("Finished", "warn", "exclamation-triangle-fill", title, text)


def _describe_undo(retraction: Retraction) -> Words:
    icon = "arrow-counterclockwise"
    if retraction.ended_at is None:
        text = "The deliveries that it cancelled are being queued again. You can leave this page."
        return Words("Undoing", "info", icon, "The retraction is being undone", text)
    title, text = "The retraction is undone", f"{_deliveries_were(retraction.redelivered)} queued again."
    if not retraction.skipped:
        return Words("Undone", "quiet", icon, title, text)
    text += (
        f" {_deliveries_were(retraction.skipped)} skipped, because another retraction selects the message, "
        "the payload is gone, or the endpoint is disabled or deleted."
    )
    return Words("Undone", "warn", icon, title, text)


def _deliveries_were(count: int) -> str:
    return counted(count, "delivery was", "deliveries were")
