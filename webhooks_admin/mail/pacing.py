"""Decides when an address may get its next mail. These are pure functions.

Each mail doubles the wait before the next, for a day. A flapping endpoint, or hundreds that fail one after another,
therefore cause a handful of mails.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from ..db.models import MailRecipient
from ..values.times import to_micros

HURRIED_PER_DAY = 3  # So many mails a day may skip their wait because they tell of a disabled endpoint.
_DAY = timedelta(days=1)
_RETRY_WAITS = [timedelta(minutes=minutes) for minutes in (0, 1, 4, 15, 60, 180, 360)]


def has_waited(recipient: MailRecipient, now: datetime, mail_after: timedelta) -> bool:
    if not recipient.mailed_at:
        return True
    waited = timedelta(microseconds=to_micros(now) - recipient.mailed_at[-1])
    return waited // mail_after >= 2 ** max(len(of_the_last_day(recipient.mailed_at, now)) - 1, 0)


def may_hurry(recipient: MailRecipient, now: datetime) -> bool:
    return len(of_the_last_day(recipient.hurried_at, now)) < HURRIED_PER_DAY


def may_be_tried(recipient: MailRecipient, now: datetime) -> bool:
    """Return False while a worker is mailing the address, or while it waits after the mail server refused it."""
    retry_at = recipient.tried_at + _RETRY_WAITS[min(recipient.failures, len(_RETRY_WAITS) - 1)]
    return max(retry_at, recipient.claimed_until or now) <= now


def of_the_last_day(times: Sequence[int], now: datetime) -> tuple[int, ...]:
    return tuple(at for at in times if at > to_micros(now - _DAY))
