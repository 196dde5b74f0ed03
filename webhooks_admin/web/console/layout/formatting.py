"""The Jinja2 filters that format numbers, times, URLs and JSON."""

import re
import shlex
from datetime import timedelta

import msgspec
from markupsafe import Markup, escape

from ....presentation.quantities import counted, duration, number, utc
from ....protocol.urls import parse_url
from ....reports.charts import Tally
from ....values.times import rfc3339

SHOWN_BYTES = 64 * 1024

_JSON_TOKEN = re.compile(
    r'(?P<name>"(?:[^"\\]|\\.)*+"(?=:))|(?P<string>"(?:[^"\\]|\\.)*+")|(?P<literal>[-+.\w]+)|[^"\w-]+'
)


def from_now(offset: timedelta) -> str:
    seconds = round(offset.total_seconds())
    if not seconds:
        return "just now"
    length = duration(timedelta(seconds=seconds) if abs(seconds) < 60 else timedelta(minutes=round(seconds / 60)))
    return f"in {length}" if seconds > 0 else f"{length} ago"


def milliseconds(value: int) -> str:
    if value >= 60_000:
        return duration(timedelta(milliseconds=value))
    return f"{value} ms" if value < 1000 else f"{round(value / 1000, 1):g} s"


def percent(tally: Tally) -> str:
    """Format a success rate as a percentage. It is rounded down, so that any failure gives less than 100%."""
    return f"{tally.succeeded * 1000 // tally.attempts / 10:g}%" if tally.attempts else "–"


def chart_top(tallest: int) -> int:
    """Return the top of a chart's vertical axis: a round, even number that is at least `tallest`."""
    unit = 10 ** max(len(str(tallest)) - 2, 0)
    return next(step * unit for step in (2, 4, 6, 10, 16, 20, 30, 40, 50, 60, 80, 100) if step * unit >= tallest)


def bare_url(url: str) -> str:
    return url.removeprefix("https://")


def shell_word(text: str) -> str:
    return shlex.quote(text)


def host_of(url: str) -> str:
    return parse_url(url).origin.host


def json_block(document: bytes) -> Markup:
    """Return JSON as indented, highlighted HTML, without changing how any number or string is written.

    A document that is longer than `SHOWN_BYTES` is truncated and is not formatted.
    """
    if len(document) > SHOWN_BYTES:
        return escape(document[:SHOWN_BYTES].decode(errors="ignore"))
    try:
        indented = msgspec.json.format(document)
    except msgspec.DecodeError:  # valid JSON can hold half of a surrogate pair, which msgspec refuses
        return escape(document.decode())
    if len(indented) > 4 * SHOWN_BYTES:
        return escape(document.decode())
    tokens = _JSON_TOKEN.finditer(indented.decode())
    return Markup(
        "".join(f'<span class="{t.lastgroup}">{escape(t[0])}</span>' if t.lastgroup else escape(t[0]) for t in tokens)
    )


FILTERS = (
    number,
    counted,
    duration,
    from_now,
    milliseconds,
    percent,
    utc,
    rfc3339,
    json_block,
    bare_url,
    shell_word,
    host_of,
    chart_top,
)
