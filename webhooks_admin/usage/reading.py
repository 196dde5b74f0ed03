"""Reads usage: the daily totals, plus the entries that have not been folded into them yet."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, cast, func, select, tuple_, union_all

from ..db.models import DailyUsage, UsageEntry
from ..db.paging import PAGE_SIZE, Page, read_time_and_name, time_and_name
from ..db.sql import Query
from ..db.store import Transaction
from ..values.times import check_range, start_of_day
from .entries import SHARES, for_each_share

CHART_DAYS = 30


class Amounts(NamedTuple):
    messages: int = 0
    payload_bytes: int = 0
    attempts: int = 0


class UsageDay(NamedTuple):
    tenant: str
    day: date
    messages: int
    payload_bytes: int
    attempts: int


def list_usage(
    tx: Transaction,
    tenant: str | None,
    since: datetime | None = None,
    until: datetime | None = None,
    cursor: str | None = None,
    limit: int = PAGE_SIZE,
) -> Page[UsageDay]:
    """Return the usage of one tenant or of all, on each day that the range touches, the newest day first.

    A day on which a tenant used nothing is left out.
    """
    check_range(since, until)
    last = read_time_and_name(cursor) if cursor else None

    def in_range(query: Query, day: Any) -> Query:
        if since:
            query = query.where(day >= start_of_day(since))
        if until:
            query = query.where(day < until)
        return query.where(day <= last[0]) if last else query

    def one_page(query: Query, columns: Any) -> Query:
        query = query.where(tuple_(columns.day, columns.tenant) < last) if last else query
        return query.order_by(columns.day.desc(), columns.tenant.desc()).limit(limit + 1)

    totals = select(DailyUsage.tenant, DailyUsage.day, *(getattr(DailyUsage, name) for name in Amounts._fields))
    if tenant is not None:
        totals = totals.where(DailyUsage.tenant == tenant)
    folded = select(one_page(in_range(totals, DailyUsage.day), DailyUsage).subquery())
    shares = select(SHARES["tenant"], UsageEntry.day, *(SHARES[name] for name in Amounts._fields))
    # This is one statement, so that an entry that is being folded is seen in exactly one of the two tables.
    both = union_all(folded, in_range(for_each_share(shares, tenant), UsageEntry.day)).subquery().c
    sums = select(both.tenant, both.day, *(cast(func.sum(both[name]), BigInteger) for name in Amounts._fields))
    rows = tx.execute(one_page(sums.group_by(both.day, both.tenant), both)).all()
    days = [UsageDay(name, day.date(), *amounts) for name, day, *amounts in rows[:limit]]
    return Page(days, time_and_name(rows[limit - 1].day, days[-1].tenant) if len(rows) > limit else None)


@dataclass(frozen=True)
class RecentUsage:
    """What the console shows of one tenant's usage."""

    days: dict[date, Amounts]  # each of the last `CHART_DAYS` days, the oldest first
    months: dict[date, Amounts]  # this month and the last, by their first days


def recent_usage(tx: Transaction, tenant: str) -> RecentUsage:
    today = start_of_day(tx.now)
    this_month = today.replace(day=1)
    last_month = (this_month - timedelta(days=1)).replace(day=1)
    days = [today - timedelta(days=age) for age in reversed(range(CHART_DAYS))]
    since = min(last_month, days[0])
    rows = list_usage(tx, tenant, since, today + timedelta(days=1), limit=(today - since).days + 1).items
    return RecentUsage(
        days={day.date(): _total(row for row in rows if row.day == day.date()) for day in days},
        months={
            month.date(): _total(row for row in rows if row.day.replace(day=1) == month.date())
            for month in (this_month, last_month)
        },
    )


def _total(rows: Iterable[UsageDay]) -> Amounts:
    return Amounts(*map(sum, zip(*((row.messages, row.payload_bytes, row.attempts) for row in rows), strict=True)))
