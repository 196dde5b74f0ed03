"""The API's routes for tenants' usage and endpoints' statistics."""

from datetime import date
from typing import Annotated

from msgspec import Meta, Struct

from ....db.lookup import find_endpoint
from ....queue.backlog import backlog
from ....reports import charts
from ....reports.diagnosis import CAP
from ....usage import reading
from ....values.names import clean_name
from ....values.times import DAY, check_past
from ..operations import Call, Resource
from ..reading import Input
from ..shapes import Moment, NextCursor, Paging, TenantId, Time
from .endpoints import ENDPOINT

resource = Resource("Usage and statistics", "What each tenant has used, and how quickly each endpoint is served.")


class UsageQuery(Paging):
    since: (
        Annotated[Time, Meta(description="The day of this time is the first. An age such as `30d` works too.")] | None
    ) = None
    until: Annotated[Time, Meta(description="Only days that begin before this time.")] | None = None
    tenant: TenantId | None = None


class UsageDay(Struct):
    tenant: str
    day: Annotated[date, Meta(description="A day in UTC.")]
    messages: Annotated[int, Meta(description="Messages published, without repeats of an idempotency key or tests.")]
    payload_bytes: Annotated[int, Meta(description="The size of those messages' payloads, each counted once.")]
    attempts: Annotated[int, Meta(description="Attempts that began on that day, including retries and tests.")]


class UsagePage(Struct):
    data: list[UsageDay]
    next_cursor: NextCursor


@resource.operation("GET", "/usage")
def list_usage(call: Call, query: UsageQuery) -> UsagePage:
    """List usage by tenant and day

    The counts are exact and up to date. A day on which a tenant used nothing is left out. A key that is tied to a
    tenant sees only that tenant.
    """
    tenant = call.caller.tenant
    if query.tenant:
        call.require_sight_of(query.tenant)
        tenant = clean_name(query.tenant, "tenant")
    since, until = call.instant(query.since, "since"), call.instant(query.until, "until")
    with call.read() as tx:
        page = reading.list_usage(tx, tenant, since, until, query.cursor, query.limit)
    return UsagePage([UsageDay(*row) for row in page.items], page.next_cursor)


class StatsQuery(Input):
    since: Annotated[Time, Meta(description="A time, a date, or an age. The default is `24h`.")] | None = None


class Percentiles(Struct):
    """Milliseconds, estimated from a histogram. They are null if nothing was measured."""

    p50: int | None
    p95: int | None
    p99: int | None


class EndpointStats(Struct):
    since: Annotated[Moment, Meta(description="The figures begin here, at the full hour before the time asked for.")]
    succeeded: Annotated[int, Meta(description="Deliveries that succeeded, tests aside.")]
    failed: Annotated[int, Meta(description="Deliveries that failed for good, tests aside.")]
    waiting: Annotated[int, Meta(description="Deliveries that are pending or retrying now.")]
    capped: Annotated[bool, Meta(description=f"True if the count of `waiting` stopped at {CAP:,}.")]
    delay_ms: Percentiles
    response_ms: Percentiles


@resource.operation("GET", ENDPOINT + "/stats")
def get_endpoint_stats(call: Call, query: StatsQuery) -> EndpointStats:
    """Get an endpoint's statistics

    `delay_ms` is the time from publishing a message to the first success of its delivery, including every wait and
    retry. `response_ms` is the time that one attempt took, whether or not it succeeded.
    """
    with call.read() as tx:
        since = call.instant(query.since, "since") or tx.now - DAY
        check_past(since, "since", tx.store.clock())
        endpoint = find_endpoint(tx, call.tenant, call.id)
        stats, waiting = charts.stats(tx, endpoint.id, since), backlog(tx, CAP, endpoint.id)
    delay_ms, response_ms = Percentiles(*stats.delay_ms), Percentiles(*stats.response_ms)
    return EndpointStats(stats.since, stats.succeeded, stats.failed, waiting, waiting == CAP, delay_ms, response_ms)
