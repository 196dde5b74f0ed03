"""Instants and durations, as people type them and as they are stored."""

import re
from datetime import UTC, datetime, timedelta, timezone

from ..errors import Invalid, quoted

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
LONGEST = timedelta(days=36500)

_UNITS = {
    name: seconds
    for seconds, names in {
        0.001: "ms",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for name in names.split()
}
_AMOUNT = r"(\d+(?:\.\d+)?)\s*([a-z]+)\s*"
_INSTANT = re.compile(
    r"""(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)
        (?:(?:t|,?\s+)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?
           # A "+" that was not escaped in a query string arrives as a space.
           (?:\s*(?:z|utc|gmt))?(?:\s*(?P<sign>[-+\ ])(?P<zone_hours>\d\d)(?::?(?P<zone_minutes>[0-5]\d))?)?
        |\s*(?:z|utc|gmt))?""",
    re.VERBOSE | re.ASCII,
)
_YEAR_LAST = re.compile(r"\d\d?[-/.]\s*\d\d?[-/.]\s*\d{2,4}\b")


def to_micros(instant: datetime) -> int:
    return (instant - EPOCH) // MICROSECOND


def from_micros(micros: int) -> datetime:
    return EPOCH + timedelta(0, 0, micros)


def rfc3339(instant: datetime) -> str:
    return instant.astimezone(UTC).isoformat().replace("+00:00", "Z")


def _plain(text: str) -> str:
    return " ".join(text.lower().split())


def _with_units(text: str) -> float | None:
    parts = re.findall(_AMOUNT, text) if re.fullmatch(f"(?:{_AMOUNT})+", text) else []
    if not parts or any(unit not in _UNITS for _, unit in parts):
        return None
    return sum(float(amount) * _UNITS[unit] for amount, unit in parts)


def parse_duration(text: str, field: str) -> timedelta:
    """Seconds, or amounts with units: `90`, `15m`, `1h 30m`, `30 days`."""
    plain = _plain(text)
    seconds = float(plain) if re.fullmatch(r"\d+(\.\d+)?", plain) else _with_units(plain)
    if seconds is None:
        raise Invalid(field, f"{quoted(text)} is not a duration; write seconds, or a unit as in 90s, 15m, 9h or 30d.")
    if seconds > LONGEST.total_seconds():
        raise Invalid(field, f"{quoted(text)} is longer than 100 years.")
    return timedelta(seconds=seconds)


def parse_instant(text: str, field: str, now: datetime) -> datetime:
    """A date with an optional time and offset (UTC without one), or an age such as `24h`."""
    plain = _plain(text)
    if plain == "now":
        return now
    age = plain.removesuffix(" ago")
    if _with_units(age) is not None:
        return now - parse_duration(age, field)
    if match := _INSTANT.fullmatch(plain):
        try:
            return _instant(match)
        except (ValueError, OverflowError):
            raise Invalid(field, f"{quoted(text)} is not on the calendar; the order is year, month, day.") from None
    if _YEAR_LAST.match(plain):
        raise Invalid(field, f"{quoted(text)} is ambiguous: day or month first? Put the year first, as in 2026-11-07.")
    raise Invalid(
        field, f"{quoted(text)} is not a time; write 2026-11-07, 2026-11-07 14:30, 2026-11-07T14:30:00+01:00 or 24h."
    )


def _instant(match: re.Match[str]) -> datetime:
    def number(name: str) -> int:
        return int(match[name] or 0)

    offset = timedelta(hours=number("zone_hours"), minutes=number("zone_minutes"))
    zone = timezone(-offset if match["sign"] == "-" else offset)
    day = datetime(number("year"), number("month"), number("day"), number("hour"), number("minute"), tzinfo=zone)
    if number("second") > 60:  # 60 is a leap second
        raise ValueError
    micros = int((match["fraction"] or "")[:6].ljust(6, "0"))
    return (day + timedelta(seconds=number("second"), microseconds=micros)).astimezone(UTC)


def check_range(since: datetime | None, until: datetime | None) -> None:
    if since and until and until < since:
        raise Invalid("until", f"the range ends ({rfc3339(until)}) before it starts ({rfc3339(since)}).")
