"""Creates and parses ids. An id is a prefix, the microsecond of its creation in hex, and 76 random bits in hex.

Ids sort in the order of their creation times, so the index on a table's id serves both paging and time filters.
"""

import re
from datetime import datetime
from secrets import token_hex

from .times import from_micros, to_micros

# The claim id of a pulled delivery is an id with this prefix, and so tells when the delivery was pulled.
LEASE_PREFIX = "lse"

_LAST_MICROSECOND = 16**13 - 1
_ID = re.compile(r"[a-z]+_[0-9a-f]{32}")


def new_id(prefix: str, at: datetime) -> str:
    return f"{prefix}_{to_micros(at):013x}{token_hex(10)[1:]}"


class NewIds:
    """Creates up to `count` ids with a single system call for their random bytes.

    Each such call releases the GIL, so a call for every id would make the thread wait for its turn many times.
    """

    def __init__(self, prefix: str, count: int) -> None:
        self._prefix, self._digits, self._used = prefix, token_hex(10 * count), 0

    def take(self, at: datetime, count: int = 1) -> list[str]:
        """Return `count` ids for the time `at`. They are sorted, because that makes inserting into an index faster."""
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
    """Return a string that sorts after every id created before `at`, and before every id created at or after `at`."""
    return f"{prefix}_{min(max(to_micros(at), 0), _LAST_MICROSECOND):013x}"


def clean_id(text: str) -> str:
    """Trim an id that a user entered and put it in lower case. Return "", which matches no row, if it is not an id."""
    cleaned = text.strip().lower()
    return cleaned if _ID.fullmatch(cleaned) else ""


def new_token() -> str:
    """Return 16 random hex digits, for use as a dispatch token or a claim id."""
    return token_hex(8)
