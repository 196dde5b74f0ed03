"""Holds the deliveries that a replay would make to the endpoint's filter.

A run queues under its endpoint's lock, where no filter may be checked. So each chunk is read twice: first with its
payloads and without the lock, and then again to be queued.
"""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import TYPE_CHECKING

from sqlalchemy import select

from ..db.models import Payload
from ..db.sql import Keys
from ..db.store import Transaction
from ..shaping.filters import weight
from ..shaping.matching import matching

if TYPE_CHECKING:
    from .selection import Taken

_BYTES_AT_ONCE = 8 << 20  # for the lightest filter

_IDS = Keys("ids")
_PAYLOADS = select(Payload.message_id, Payload.content).where(_IDS.contains(Payload.message_id))


def payloads_to_check(tx: Transaction, taken: Sequence["Taken"], filter_text: str) -> dict[str, bytes | None]:
    """By message id, those of the first that are to get a delivery: at least one, and no more than is quick."""
    room, message_ids = _BYTES_AT_ONCE // weight(filter_text), []
    for each in taken:
        if each.fanout and room > 0:
            message_ids.append(each.message_id)
            room -= each.fanout.payload_size
    return dict.fromkeys(message_ids) | dict(tx.execute(_PAYLOADS, _IDS.of(message_ids)).all())


def check(payloads: Mapping[str, bytes | None], filter_text: str) -> dict[str, bool]:
    """A pruned payload passes, and so is counted as skipped: it may have been wanted."""
    found = matching([(payload or b"", [filter_text] if payload else []) for payload in payloads.values()])
    return {key: bool(matched) or not payloads[key] for key, matched in zip(payloads, found, strict=True)}


def narrowed(
    taken: Sequence["Taken"], start: str, end: str | None, passed: Mapping[str, bool]
) -> tuple[list["Taken"], str | None]:
    """A chunk from the cursor `start` to `end`, without those that failed and cut before the first unchecked."""
    checked = list(takewhile(lambda each: not each.fanout or each.message_id in passed, taken))
    if len(checked) < len(taken):
        end = checked[-1].message_id if checked else start
    return [each for each in checked if not each.fanout or passed[each.message_id]], end
