"""Holds what the producers were promised against what the endpoints got and what the API says."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass

from tests.end_to_end.faults.tools.traffic import Endpoints, Event, Producers, payload
from tests.support.api import TENANT, Api

UNFINISHED = ("pending", "sending", "retrying")
# The receiver may have answered all the same: too late, or to a proxy that died.
LOST_REPLY = ("timeout", "connection", "proxy", "gateway")
# The receiver never answers these. They are what is reported for a pulled delivery when it did not answer.
GATEWAY_STATUSES = (502, 504)
EXPLANATIONS = ("worker_lost", "lease_lost", *LOST_REPLY)


@dataclass(frozen=True)
class Findings:
    accepted_messages: int
    deliveries: int
    requests: int
    duplicates_after_worker_lost: int
    duplicates_after_lost_reply: int
    duplicates_after_lost_lease: int
    pulled_deliveries: int
    ordered_deliveries: int
    late_repeats: int  # Requests that had been given up for lost, and arrived when their line had moved on.


def is_settled(api: Api, tenant: str = TENANT, **filters: str) -> bool:
    # Twice, because a delivery can move to a status that was looked at a moment ago.
    path = f"/tenants/{tenant}/deliveries"
    pages = (api.call("GET", path, status=status, limit=1, **filters) for status in UNFINISHED * 2)
    return not any(page["data"] for page in pages)


def audit(api: Api, producers: Producers, endpoints: Endpoints) -> Findings:
    assert producers.surprises == [], "Publishing answers 202 or 503, nothing else."

    tenant = endpoints.tenant
    deliveries = {(endpoints.paths[row["endpoint_id"]], row["message_id"]): row for row in api.deliveries(tenant)}
    promised = {
        (path, message)
        for message, published in producers.accepted.items()
        for path in endpoints.subscribed[published.event_type] + endpoints.pulled
    }
    assert some(promised - deliveries.keys()) == [], "An accepted message has a delivery for each endpoint."
    retracted = [deliveries.pop(key) for key in promised if key[1] in producers.retracted]
    assert some(row for row in retracted if row["status"] != "cancelled") == [], "A retraction cancels its deliveries."
    assert some(row for row in deliveries.values() if row["status"] != "succeeded") == [], "Each delivery succeeds."
    assert some(deliveries.keys() - endpoints.taken.keys()) == [], "A delivery that succeeded has arrived."
    assert some(endpoints.taken.keys() - deliveries.keys()) == [], "Nothing is sent that was not committed."

    requests = [request for request in endpoints.receiver.received() if request.path.startswith(f"/{tenant}/")]
    message_with_number = {published.number: message for message, published in producers.accepted.items()}
    for request in requests:
        number, message = request.json()["number"], request.headers["webhook-id"]
        assert message not in producers.retracted, "Nothing retracted is sent."
        assert request.body == json.dumps(payload(number)).encode(), "A payload arrives byte for byte."
        assert message_with_number.setdefault(number, message) == message, "A repeated call makes no second message."

    def errors_of(key: tuple[str, str]) -> Counter:
        attempts = api.attempts(deliveries[key]["id"], tenant)
        return Counter(cause_of(attempt, pulled=key[0] in endpoints.pulled) for attempt in attempts)

    explained = Counter()
    for key, times in endpoints.taken.items():
        if duplicates := times - 1:
            errors = errors_of(key)
            for cause in EXPLANATIONS:
                explained[cause] += (count := min(duplicates, errors[cause]))
                duplicates -= count
            assert duplicates == 0, f"{key} arrived {times} times: {errors}"

    late = Counter(
        (path, event.message)
        for path, events in endpoints.in_order.items()
        for event in check_order(path, events, producers.ordering_keys)
    )
    for key, times in late.items():
        errors = errors_of(key)
        assert times <= sum(errors[cause] for cause in EXPLANATIONS), f"{key} came late: {errors}"

    return Findings(
        len(producers.accepted),
        len(deliveries),
        len(requests),
        explained["worker_lost"],
        sum(explained[cause] for cause in LOST_REPLY),
        explained["lease_lost"],
        sum(path in endpoints.pulled for path, _ in deliveries),
        sum(path in endpoints.in_order for path, _ in deliveries),
        late.total(),
    )


def cause_of(attempt: dict, *, pulled: bool) -> str | None:
    if pulled and attempt["error_code"] == "timeout":
        return "lease_lost"
    return "gateway" if pulled and attempt["status_code"] in GATEWAY_STATUSES else attempt["error_code"]


def check_order(path: str, events: list[Event], ordering_keys: dict[int, str]) -> list[Event]:
    """No request comes before all earlier ones of its line were answered 200. Returns those that came late."""
    untaken, newest, late = defaultdict(set), {}, []
    for event in events:
        untaken[ordering_keys[event.number]].add(event.number)
    for event in events:
        key = ordering_keys[event.number]
        if event.taken:
            untaken[key].discard(event.number)
            continue
        first = min(untaken[key], default=event.number)
        assert event.number <= first, f"Out of order at {path}: {event} came before number {first} was taken."
        if event.number < newest.get(key, 0):
            late.append(event)
        else:
            newest[key] = event.number
    return late


def some(items) -> list:
    """Enough to start looking, and few enough to print."""
    return list(items)[:5]
