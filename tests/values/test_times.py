import contextlib
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from webhooks_admin.errors import Invalid
from webhooks_admin.values.times import check_range, from_micros, parse_duration, parse_instant, rfc3339, to_micros

NOW = datetime(2026, 11, 25, 16, tzinfo=UTC)


@pytest.mark.parametrize(
    "typed",
    ["5400", " 5400.0 ", "90m", "90 Min", "1.5H", "1h30m", "1H 30M", "1 hour, 30 minutes", "1h and 30m", ".0625d"],
)
def test_a_duration_may_be_typed_in_many_ways(typed):
    assert parse_duration(typed, "grace") == timedelta(minutes=90)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        *((typed, "not a duration") for typed in ("", "-5", "h", "1h30", "1,5h", "1:30", "nan", "1e3", "6 months")),
        ("6M", "minutes or months"),
        ("9" * 400 + "d", "100 years"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_duration_is_refused_with_its_cause(typed, cause):
    with pytest.raises(Invalid, match=f"^grace: .*{cause}"):
        parse_duration(typed, "grace")


@pytest.mark.parametrize(
    "typed",
    [
        "2026-11-25T14:00:00Z",
        " 2026-11-25t14:00:00.000000000z\n",
        "2026-11-25 14:00",
        "2026/11/25, 14:00 UTC",
        "2026.11.25  2:00\u202fPM",
        "2026-11-25 2pm",
        "2026-11-25T15:00+01:00",
        "2026-11-25T15:00:00 01:00",
        "2026-11-25 15:00:00+01",
        "2026-11-25 15:00 UTC+1",
        "2026-11-25 19:30 +5:30",
        "2026-11-25 19:30 +530",
        "2026-11-25 9:00 -0500",
        "2026-11-26 12:00 am +10:00",
        "2026-11-25 14:00:00 +0000 UTC",
        "2026-11-25T13:59:60Z",
        "20261125T140000Z",
        "Wed, 25 Nov 2026 14:00:00 GMT",
        "November 25th, 2026, 2:00 pm",
        "25.11.2026 14:00",
        "11/25/2026 14:00",
        "Nov 25, 14:00:00",
        "Nov 25, 15:00:00 GMT+1",
        "Nov 25, 2026, 19:30:00 GMT+5:30",
        "25 Nov 06:00 GMT-8",
        "2h",
        "2 Hours Ago",
    ],
)
def test_an_instant_may_be_typed_in_many_ways(typed):
    assert rfc3339(parse_instant(typed, "since", NOW)) == "2026-11-25T14:00:00Z"


@pytest.mark.parametrize(
    ("typed", "day"), [("2026-11-7", 7), ("7-Nov-2026 UTC", 7), ("11/11/2026", 11), ("Today", 25), ("yesterday", 24)]
)
def test_a_bare_date_begins_at_midnight_in_utc(typed, day):
    assert parse_instant(typed, "since", NOW) == datetime(2026, 11, day, tzinfo=UTC)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        *((typed, "day or month first") for typed in ("07/11/2026", "7.11.2026 14:30", "25-11-26")),
        *((typed, "calendar") for typed in ("2026-02-30", "2026-25-11", "7 Foo 2026", "0001-01-01 00:00+01:00")),
        *((f"2026-11-07 {time}", "clock") for time in ("25:00", "14:00 pm", "14:00:61", "14:00+99")),
        *((typed, "not a time") for typed in ("", "soon", "14:30", "2026", "1794052800", "2026-11-07 14")),
        ("2026-11-07 14:30 CST", "Write the offset"),
        ("3M ago", "minutes or months"),
    ],
)
def test_a_bad_instant_is_refused_with_its_cause(typed, cause):
    with pytest.raises(Invalid, match=f"^since: .*{cause}"):
        parse_instant(typed, "since", NOW)


@given(st.timedeltas(timedelta(days=-700_000), timedelta(days=2_900_000)), st.integers(-1439, 1439))
def test_an_instant_survives_storing_and_printing_in_any_zone(distance, offset):
    instant = (NOW + distance).astimezone(timezone(timedelta(minutes=offset)))
    assert from_micros(to_micros(instant)) == instant
    assert parse_instant(instant.isoformat(), "since", NOW) == parse_instant(rfc3339(instant), "since", NOW) == instant


@settings(max_examples=300)
@given(
    st.sampled_from(["", "2026-11-07", "9999-12-31 23:59", "7 nov 2026 "]),
    st.lists(st.sampled_from([*"0123:-+., tzhM٣", "60", "pm", " ago"]) | st.characters(), max_size=8),
)
def test_any_text_is_an_instant_in_utc_or_a_refusal(start, rest):
    with contextlib.suppress(Invalid):
        assert parse_instant(start + "".join(rest), "since", NOW).tzinfo is UTC


def test_a_date_without_a_year_is_in_the_present_year_of_its_own_zone():
    new_years_eve = datetime(2026, 12, 31, 23, 30, tzinfo=UTC)

    assert rfc3339(parse_instant("Jan 1, 00:15:00 GMT+1", "since", new_years_eve)) == "2026-12-31T23:15:00Z"


def test_a_range_may_be_open_or_empty_but_not_backwards():
    for since, until in [(None, NOW), (NOW, None), (NOW, NOW)]:
        check_range(since, until)
    with pytest.raises(Invalid, match="before it starts"):
        check_range(NOW, NOW - timedelta(seconds=1))
