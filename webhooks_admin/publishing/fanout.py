"""Works out which endpoints want a message, and creates a delivery for each of them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple, Protocol

from ..db.models import BEING_ERASED, Endpoint
from ..db.pipeline import Statement
from ..db.sql import Keys, Record
from ..db.store import Transaction
from ..errors import Invalid
from ..queue import transitions
from ..queue.transitions import Fanout, Recipient
from ..shaping.matching import matching
from ..values.names import patterns_matching
from ..values.statuses import Priority

MAX_DELIVERIES_PER_CALL = 200_000
_DELIVERIES_PER_STATEMENT = 5000  # this keeps each statement well within its deadline, and memory use low

_patterns_matching = lru_cache(maxsize=1024)(patterns_matching)


class DeliverySummary(NamedTuple):
    id: str
    endpoint_id: str
    status: str


@dataclass(slots=True)
class MessageSummary:
    """A message and its deliveries, without the payload. A publish is answered with this summary."""

    id: str
    tenant: str
    event_type: str
    created_at: datetime
    payload_pruned: bool = False
    ordering_key: str | None = None
    tags: Sequence[str] = ()
    traceparent: str | None = None
    retracted: bool = False
    is_repeat: bool = field(default=False, compare=False)  # whether the publish repeated an idempotency key
    deliveries: list[DeliverySummary] = field(default_factory=list)


class FilterResults(NamedTuple):
    """The result of checking one message against the filters that its endpoints had at the time of the check."""

    filters: Mapping[str, str | None]  # by the id of each subscribed endpoint
    matched: set[str]  # the filters that the message matched

    def admits(self, endpoint_id: str) -> bool:
        """Return whether the endpoint wanted the message at the time of the check. Later edits do not count."""
        return endpoint_id in self.filters and (not (own := self.filters[endpoint_id]) or own in self.matched)


class Filterable(Protocol):
    tenant: str
    event_type: str
    payload: bytes
    filter_results: FilterResults | None


class _Subscriber(Record):
    id: str
    tenant: str
    kind: str
    event_types: list[str]
    filter: str | None
    ordered: bool
    deleted_at: datetime | None
    disabled_at: datetime | None
    paused_at: datetime | None


_TENANTS = Keys("tenants")
_ENDPOINTS = Statement(
    _Subscriber.select(Endpoint).where(
        _TENANTS.contains(Endpoint.tenant), Endpoint.deleted_at.is_(None), ~BEING_ERASED
    ),
    _Subscriber,
)


class Subscriptions:
    """Reads the endpoints of some tenants, and tells which of those endpoints want a message.

    Checking a payload against filters may take long. So if `awaits_filters` returns True, a publisher should end its
    transaction, call `check_filters`, and then store the message in a new transaction.
    """

    def __init__(self, tx: Transaction, tenants: Iterable[str]) -> None:
        self._by_pattern: dict[tuple[str, str], list[Recipient]] = defaultdict(list)
        self.tenants_with_endpoints: set[str] = set()
        self._found: dict[tuple[str, str], list[Recipient]] = {}
        self._filters: dict[str, str] = {}  # by endpoint
        for endpoint in tx.send(_ENDPOINTS, _TENANTS.of(tenants)).rows:
            recipient, tenant = Recipient.of(endpoint), endpoint.tenant
            self.tenants_with_endpoints.add(tenant)
            if endpoint.filter:
                self._filters[recipient.id] = endpoint.filter
            for pattern in endpoint.event_types or ["*"]:
                self._by_pattern[tenant, pattern].append(recipient)

    def awaits_filters(self, message: Filterable) -> bool:
        if not self._filters or message.filter_results:
            return False
        return any(each.id in self._filters for each in self.subscribers(message.tenant, message.event_type))

    def check_filters(self, messages: Sequence[Filterable], *, in_transaction: bool = False) -> None:
        """Check the messages against their endpoints' filters, and set `filter_results` on each message."""
        kinds = [(message.tenant, message.event_type) for message in messages]
        filters = {
            kind: {each.id: self._filters.get(each.id) for each in self.subscribers(*kind)} for kind in set(kinds)
        }
        distinct = {kind: list(set(filter(None, own.values()))) for kind, own in filters.items()}
        checks = [(message.payload, distinct[kind]) for message, kind in zip(messages, kinds, strict=True)]
        heaviest, _ = max(distinct, key=lambda kind: len(distinct[kind]))
        found = matching(checks, None if in_transaction else heaviest)
        for message, kind, matched in zip(messages, kinds, found, strict=True):
            message.filter_results = FilterResults(filters[kind], matched)

    def recipients(self, message: Filterable) -> list[Recipient]:
        """Return the endpoints that want the message. Unchecked filters are checked here, in the open transaction."""
        if self.awaits_filters(message):
            self.check_filters([message], in_transaction=True)
        subscribers, results = self.subscribers(message.tenant, message.event_type), message.filter_results
        if not results:
            return subscribers
        return [each for each in subscribers if each.id not in self._filters or results.admits(each.id)]

    def subscribers(self, tenant: str, event_type: str) -> list[Recipient]:
        """Return the endpoints that subscribe to the event type, before any payload filter is applied."""
        if (tenant, event_type) not in self._found:
            lists = (self._by_pattern.get((tenant, pattern), ()) for pattern in _patterns_matching(event_type))
            self._found[tenant, event_type] = sorted(set().union(*lists), key=attrgetter("id"))
        return self._found[tenant, event_type]


def add_deliveries(
    tx: Transaction,
    messages: Sequence[tuple[MessageSummary, int, Sequence[Recipient]]],
    priority: Priority = Priority.LIVE,
) -> None:
    """Create the deliveries for each (stored message, payload size, recipients), and list them in its summary."""
    if sum(len(recipients) for _, _, recipients in messages) > MAX_DELIVERIES_PER_CALL:
        raise Invalid("messages", f"make more than {MAX_DELIVERIES_PER_CALL:,} deliveries; send smaller batches.")
    fanouts = (
        Fanout(
            message_id=message.id,
            tenant=message.tenant,
            event_type=message.event_type,
            created_at=message.created_at,
            payload_size=size,
            ordering_key=message.ordering_key,
            recipients=recipients,
        )
        for message, size, recipients in messages
    )
    summaries = {message.id: message for message, _, _ in messages}
    for number, part in enumerate(_parts(fanouts)):
        if number:
            tx.flush()
        for added in transitions.add(tx, part, priority):
            summaries[added.message_id].deliveries.append(DeliverySummary(added.id, added.endpoint_id, added.status))


def _parts(fanouts: Iterable[Fanout]) -> Iterator[list[Fanout]]:
    """Split the fan-outs, in order, into lists that each have few enough deliveries for one SQL statement."""
    part: list[Fanout] = []
    capacity = _DELIVERIES_PER_STATEMENT
    for fanout in fanouts:
        while len(fanout.recipients) > capacity:
            yield [*part, fanout._replace(recipients=fanout.recipients[:capacity])]
            fanout = fanout._replace(recipients=fanout.recipients[capacity:])
            part, capacity = [], _DELIVERIES_PER_STATEMENT
        part.append(fanout)
        capacity -= len(fanout.recipients)
    yield part
