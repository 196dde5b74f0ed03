"""Ids: a prefix, the microsecond of creation and 76 random bits, in hex.

An id sorts exactly as its row's time does, so one index serves both paging and time filters.
"""

import re
from datetime import datetime
from secrets import token_hex

from .times import from_micros, to_micros

_LAST_MICROSECOND = 16**13 - 1
_ID = re.compile(r"[a-z]+_[0-9a-f]{32}")


def new_id(prefix: str, at: datetime) -> str:
    return f"{prefix}_{to_micros(at):013x}{token_hex(10)[1:]}"


class NewIds:
    """Makes up to `count` ids from one request for random bytes, since each request lets another thread cut in."""

    def __init__(self, prefix: str, count: int) -> None:
        self._prefix, self._digits, self._used = prefix, token_hex(10 * count), 0

    def take(self, at: datetime, count: int = 1) -> list[str]:
        """In order, which indexes take more quickly."""
        start, first = f"{self._prefix}_{to_micros(at):013x}", self._used
        self._used += 20 * count
        assert self._used <= len(self._digits)
        if count == 1:
            return [start + self._digits[first : first + 19]]
        return sorted([start + self._digits[index : index + 19] for index in range(first, self._used, 20)])


def new_ids(prefix: str, at: datetime, count: int) -> list[str]:
    return NewIds(prefix, count).take(at, count)


def created_at_of(row_id: str) -> datetime:
    return from_micros(int(row_id.partition("_")[2][:13], 16))


def id_floor(prefix: str, at: datetime) -> str:
    """Sorts before every id made at or after `at`, and after every earlier one."""
    return f"{prefix}_{min(max(to_micros(at), 0), _LAST_MICROSECOND):013x}"


def clean_id(text: str) -> str:
    """A pasted id as it is stored. Text that cannot be an id becomes "", which finds nothing."""
    cleaned = text.strip().lower()
    return cleaned if _ID.fullmatch(cleaned) else ""


def new_token() -> str:
    return token_hex(8)
