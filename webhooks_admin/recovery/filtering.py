"""Applies the endpoint's payload filter to the deliveries that a replay would create.

A run queues deliveries while it holds the endpoint's lock, and matching filters is too slow to do under that lock. So
each chunk is read twice: first without the lock, to match its payloads, and then under the lock, to queue the messages
that matched.
"""

from collections.abc import Mapping, Sequence
from itertools import takewhile

from sqlalchemy import select

from ..db.models import Payload
from ..db.sql import Keys
from ..db.store import Transaction
from ..shaping.filters import weight
from ..shaping.matching import matching
from .candidates import Candidate

_BYTES_AT_ONCE = 8 << 20  # payload bytes per chunk; divided by the weight of the filter

_IDS = Keys("ids")
_PAYLOADS = select(Payload.message_id, Payload.content).where(_IDS.contains(Payload.message_id))


def payloads_to_check(
    tx: Transaction, candidates: Sequence[Candidate], filter_text: str, *, resent_too: bool = False
) -> dict[str, bytes | None]:
    """Read the payloads of the first candidates that need a new delivery, or with `resent_too` of any, by message id.

    It reads only as many bytes as the filter can be matched against quickly, but at least one payload. A pruned payload
    is returned as None.
    """
    bytes_left, message_ids = _BYTES_AT_ONCE // weight(filter_text), []
    for each in candidates:
        if (each.fanout or resent_too) and bytes_left > 0:
            message_ids.append(each.message_id)
            bytes_left -= each.payload_size
    return dict.fromkeys(message_ids) | dict(tx.execute(_PAYLOADS, _IDS.of(message_ids)).all())


def check(payloads: Mapping[str, bytes | None], filter_text: str) -> dict[str, bool]:
    """Return whether each payload matches the filter, keyed by message id.

    A pruned payload counts as a match. It might have matched, so the run should report it as skipped.
    """
    found = matching([(payload or b"", [filter_text] if payload else []) for payload in payloads.values()])
    return {key: bool(matched) or not payloads[key] for key, matched in zip(payloads, found, strict=True)}


def keep_matching(
    candidates: Sequence[Candidate],
    start: str,
    end: str | None,
    passed: Mapping[str, bool],
    *,
    resent_too: bool = False,
) -> tuple[list[Candidate], str | None]:
    """Return the candidates that passed the filter or needed no check, and the cursor to continue from.

    The candidates were read from the cursor `start` to the cursor `end`. The result stops before the first candidate
    whose payload has not been checked, so that the next chunk begins with that candidate. A candidate that is
    resent is kept even if it did not pass.
    """
    checked = list(takewhile(lambda each: not (each.fanout or resent_too) or each.message_id in passed, candidates))
    if len(checked) < len(candidates):
        end = checked[-1].message_id if checked else start
    return [each for each in checked if not each.fanout or passed[each.message_id]], end
