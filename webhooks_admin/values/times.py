"""Parses the times and durations that people type, and converts times to and from their stored form."""

import re
from datetime import UTC, datetime, timedelta, timezone

from ..errors import Invalid, quoted

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
MILLISECOND = timedelta(milliseconds=1)
DAY = timedelta(days=1)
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
_MONTHS = {
    spelling: number
    for number, name in enumerate(
        [
            "january",
            "february",
            "march",
            "april",
            "may",
            "june",
            "july",
            "august",
            "september",
            "october",
            "november",
            "december",
        ],
        1,
    )
    for spelling in (name, name[:3], name[:4])
}
_NUMBER = r"(?:\d+(?:\.\d+)?|\.\d+)"
_AMOUNT = rf"({_NUMBER}) ?([a-z]+),? ?(?:and )?"

_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_DATES = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
    r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[- ](?P<month>[a-z]+)[.,]?[- ](?P<year>\d{4})",
    r"(?P<month>[a-z]+)\.? (?P<day>\d\d?)(?:st|nd|rd|th)?,? (?P<year>\d{4})",
    r"(?P<either>\d\d?)[-/.] ?(?P<other>\d\d?)[-/.] ?(?P<year>\d{4})",
    # The console's lists omit the current year, so a date copied from there has none.
    r"(?P<month>[a-z]+)\.? (?P<day>\d\d?)(?:st|nd|rd|th)?",
    r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[- ](?P<month>[a-z]+)\.?",
)
_TIME = r"""(?x:
    (?:(?:t|,?\ )(?P<hour>\d\d?)
       (?:(?::|(?<=t\d\d))(?P<minute>\d\d)(?::?(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?|(?=\ ?[ap]m))
       (?:\ ?(?P<half>[ap]m))?
       # A "+" that was not escaped in a query string arrives as a space.
       (?:\ ?(?:z|utc|gmt))?(?:\ ?(?P<sign>[-+]|\ (?=\d\d))(?P<zone_hours>\d\d?)(?::?(?P<zone_minutes>[0-5]\d))?)?
    )?(?:\ ?(?:z|utc|gmt))?(?:\ (?P<zone_name>[a-z]{2,5}))?)"""
_INSTANTS = [re.compile(_WEEKDAY + date + _TIME, re.ASCII) for date in _DATES]
_SHORT_YEAR = re.compile(r"\d\d?[-/.] ?\d\d?[-/.] ?\d\d\b")
_YEAR_FIRST = "day or month first? Put the year first, as in 2026-11-07."


class _Ambiguous(Exception):
    pass


def to_micros(instant: datetime) -> int:
    return (instant - EPOCH) // MICROSECOND


def from_micros(micros: int) -> datetime:
    return EPOCH + timedelta(0, 0, micros)


def start_of_day(instant: datetime) -> datetime:
    """Return midnight UTC at the start of the instant's day."""
    return EPOCH + DAY * (instant - EPOCH).days


def rfc3339(instant: datetime) -> str:
    return instant.astimezone(UTC).isoformat().replace("+00:00", "Z")


def _normalized(text: str) -> str:
    return " ".join(text.lower().split())


def _seconds_from_units(text: str) -> float | None:
    parts = re.findall(_AMOUNT, text) if re.fullmatch(f"(?:{_AMOUNT})+", text) else []
    if not parts or any(unit not in _UNITS for _, unit in parts):
        return None
    return sum(float(amount) * _UNITS[unit] for amount, unit in parts)


def parse_duration(text: str, field: str) -> timedelta:
    """Parse a number of seconds, or amounts with units, such as `90`, `15m`, `1h 30m` or `30 days`."""
    # "6M" may mean six months. If a retention setting read it as six minutes, everything would be pruned.
    if re.fullmatch(rf"\s*{_NUMBER}\s*M\s*", text):
        raise Invalid(field, f"{quoted(text)} is ambiguous: minutes or months? Write 15min, or days as in 180d.")
    plain = _normalized(text)
    seconds = float(plain) if re.fullmatch(_NUMBER, plain) else _seconds_from_units(plain)
    if seconds is None:
        raise Invalid(field, f"{quoted(text)} is not a duration; write seconds, or a unit as in 90s, 15m, 9h or 30d.")
    if seconds > LONGEST.total_seconds():
        raise Invalid(field, f"{quoted(text)} is longer than 100 years.")
    return timedelta(seconds=seconds)


def format_duration(duration: timedelta) -> str:
    """Write a duration of whole seconds in the largest unit that divides it, so that `parse_duration` reads it back."""
    seconds = round(duration.total_seconds())
    unit = next(unit for unit in ("d", "h", "min", "s") if seconds % _UNITS[unit] == 0)
    return f"{seconds // _UNITS[unit]}{unit}"


def parse_instant(text: str, field: str, now: datetime) -> datetime:
    """Parse a date with an optional time and UTC offset, or an age such as `24h`. A time without an offset is UTC."""
    plain = _normalized(text)
    if plain == "now":
        return now
    if plain in ("today", "yesterday"):
        return start_of_day(now if plain == "today" else now - DAY)
    if _seconds_from_units(plain.removesuffix(" ago")) is not None:
        return now - parse_duration(re.sub(r"(?i)\sago\s*$", "", text), field)
    try:
        if parts := _parts(plain):
            return _instant(parts, now)
        if _SHORT_YEAR.match(plain):
            raise _Ambiguous(_YEAR_FIRST)
    except _Ambiguous as doubt:
        raise Invalid(field, f"{quoted(text)} is ambiguous: {doubt}") from None
    except (ValueError, OverflowError):
        raise Invalid(
            field, f"{quoted(text)} is not a valid calendar date or clock time; write 2026-11-07 14:30."
        ) from None
    raise Invalid(
        field, f"{quoted(text)} is not a time; write 2026-11-07, 2026-11-07 14:30, 2026-11-07T14:30:00+01:00 or 24h."
    )


def precision_of(text: str) -> timedelta:
    """Return the span of time that `text` covers: a day for a date, a minute for `14:30`, and otherwise a second."""
    plain = _normalized(text)
    parts = _parts(plain)
    if plain in ("today", "yesterday") or (parts and not parts["hour"]):
        return timedelta(days=1)
    return timedelta(minutes=1) if parts and not parts["second"] else timedelta(seconds=1)


def _parts(plain: str) -> dict[str, str]:
    match = next(filter(None, (spelling.fullmatch(plain) for spelling in _INSTANTS)), None)
    return match.groupdict("") if match else {}


def _instant(parts: dict[str, str], now: datetime) -> datetime:
    def number(name: str) -> int:
        return int(parts[name] or 0)

    if parts["zone_name"]:
        raise _Ambiguous("a zone's name can mean several offsets. Write the offset, as in 14:30+01:00.")
    hour = number("hour")
    if parts["half"]:
        if not 1 <= hour <= 12:
            raise ValueError
        hour = hour % 12 + (12 if parts["half"] == "pm" else 0)
    offset = timedelta(hours=number("zone_hours"), minutes=number("zone_minutes"))
    zone = timezone(-offset if parts["sign"] == "-" else offset)
    year = number("year") if "year" in parts else now.astimezone(zone).year
    day = datetime(year, *_month_and_day(parts), hour, number("minute"), tzinfo=zone)
    if number("second") > 60:  # 60 is a leap second
        raise ValueError
    micros = int(parts["fraction"][:6].ljust(6, "0"))
    return (day + timedelta(seconds=number("second"), microseconds=micros)).astimezone(UTC)


def _month_and_day(parts: dict[str, str]) -> tuple[int, int]:
    if "month" in parts:
        return _MONTHS.get(parts["month"]) or int(parts["month"]), int(parts["day"])
    month, day = sorted((int(parts["either"]), int(parts["other"])))
    if month != day <= 12:
        raise _Ambiguous(_YEAR_FIRST)
    return month, day


def check_past(instant: datetime, field: str, now: datetime) -> None:
    if instant > now:
        raise Invalid(
            field,
            f"{instant:%Y-%m-%d %H:%M:%S} UTC is in the future; it is {now:%Y-%m-%d %H:%M:%S} UTC now. "
            "For a local time, add its offset, as in 14:30+01:00.",
        )


def check_range(since: datetime | None, until: datetime | None) -> None:
    if since and until and until < since:
        raise Invalid("until", f"the range ends ({rfc3339(until)}) before it starts ({rfc3339(since)}).")
