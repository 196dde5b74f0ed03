"""Gathers what a mail's templates may show. They get no database row, so that no template can reveal a secret."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from ..db.models import Endpoint
from ..db.store import Transaction
from ..endpoints.listing import endpoints_by_id
from ..presentation import wording
from ..queue.backlog import backlog
from ..reports.attention import MOST_DELIVERIES, missed_by
from ..tenants.registry import find_tenant
from ..values.names import one_line
from ..values.statuses import DisabledReason
from .news import Change, News

MOST_NAMED = 20  # A mail names this many endpoints for each kind of change, and counts the others.
MOST_COUNTED = MOST_DELIVERIES  # Counts of waiting and missed deliveries stop here.


class Entry(NamedTuple):
    """One endpoint in a mail. Each text is one line."""

    id: str
    name: str  # the origin of its URL, or what the portal calls a pull endpoint
    description: str
    since: datetime
    cause: str
    advice: str
    waiting: int
    missed: int


class Section(NamedTuple):
    change: Change
    total: int
    endpoints: list[Entry]


@dataclass(frozen=True)
class Content:
    tenant: str
    tenant_name: str
    sections: list[Section] = field(default_factory=list)  # the most serious first; a test mail has none


def content_of(tx: Transaction, tenant: str, news: Sequence[News] = ()) -> Content:
    sections = []
    for change in Change:
        if alike := [each for each in news if each.change is change]:
            endpoints = endpoints_by_id(tx, [each.endpoint_id for each in alike[:MOST_NAMED]])
            entries = [_entry(tx, endpoints[each.endpoint_id], each) for each in alike if each.endpoint_id in endpoints]
            sections.append(Section(change, len(alike), entries))
    return Content(tenant, one_line(find_tenant(tx, tenant).name or tenant), sections)


def sample_content(now: datetime) -> Content:
    """Return made-up content with every kind of change, with which templates can be tried."""
    entry = Entry("ep_sample", "https://acme.example", "Billing", now, "Timed out", "Answer sooner.", 2, 1)
    return Content("acme", "Acme", [Section(change, 2, [entry]) for change in Change])


def _entry(tx: Transaction, endpoint: Endpoint, news: News) -> Entry:
    cause = advice = ""
    if news.change is not Change.RECOVERED:
        cause = wording.condition(endpoint).cause
        if endpoint.error_code and endpoint.disabled_reason != DisabledReason.GONE:
            advice = wording.error_meaning(endpoint.error_code, endpoint.status_code, endpoint.is_pull)
    missed = missed_by(tx, endpoint)
    return Entry(
        id=endpoint.id,
        name=one_line(endpoint.label if endpoint.is_pull else endpoint.origin),
        description=one_line(endpoint.description),
        since=news.since,
        cause=one_line(cause),
        advice=advice,
        waiting=backlog(tx, MOST_COUNTED, endpoint.id),
        missed=missed.deliveries if missed else 0,
    )
