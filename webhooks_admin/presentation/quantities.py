"""Formats counts, durations and times for people to read."""

from datetime import UTC, datetime, timedelta

_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


def number(value: int, cap: int | None = None) -> str:
    return f"{cap:,}+" if cap and value >= cap else f"{value:,}"


def counted(value: int, one: str, many: str = "", cap: int | None = None) -> str:
    return f"{number(value, cap)} {one if value == 1 else many or one + 's'}"


def duration(length: timedelta) -> str:
    """Format a duration in its largest unit and the next smaller one, such as `3 h 20 min`."""
    rest, parts = round(abs(length.total_seconds())), list[str]()
    for name, seconds in _UNITS:
        amount, rest = divmod(rest, seconds)
        if amount or parts:
            parts.append(f"{amount} {name}" if amount else "")
    return " ".join(filter(None, parts[:2])) or "0 s"


def utc(instant: datetime, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    return instant.astimezone(UTC).strftime(pattern)
