"""Detects correlated failures: many endpoints that began to fail at about the same time.

Correlated failures suggest one cause on the sending side, such as broken DNS, rather than a problem at each receiver.
"""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

# Failures that begin within this time of each other count as correlated. The window is long because an endpoint with
# little traffic does not fail until its next message.
CORRELATION_WINDOW = timedelta(hours=1)
MIN_TENANTS_OR_HOSTS = 5


class Failing(NamedTuple):
    since: datetime
    tenant: str
    host: str
    error_code: str | None
    status_code: int | None


class FailureGroup(NamedTuple):
    """A group of endpoints that began to fail at about the same time and are still failing."""

    since: datetime
    endpoints: int
    tenants: int
    hosts: int
    error_code: str | None  # the most common error code in the group
    status_code: int | None

    def suggests_common_cause(self, succeeding: int) -> bool:
        """Return whether the group is large enough to suggest one cause on the sending side.

        The group must span several tenants or hosts, and outnumber the `succeeding` endpoints that had a success
        meanwhile.
        """
        return max(self.tenants, self.hosts) >= MIN_TENANTS_OR_HOSTS and self.endpoints > succeeding


def largest_group(failing: Sequence[Failing]) -> FailureGroup | None:
    """Return the largest group of endpoints that began to fail within `CORRELATION_WINDOW` of each other."""
    ordered = sorted(failing, key=lambda endpoint: endpoint.since)
    largest, start = slice(0, 0), 0
    for end, endpoint in enumerate(ordered, 1):
        while endpoint.since - ordered[start].since > CORRELATION_WINDOW:
            start += 1
        if end - start >= largest.stop - largest.start:
            largest = slice(start, end)
    if not (members := ordered[largest]):
        return None
    [(cause, _)] = Counter((member.error_code, member.status_code) for member in members).most_common(1)
    tenants, hosts = {member.tenant for member in members}, {member.host for member in members}
    return FailureGroup(members[0].since, len(members), len(tenants), len(hosts), *cause)
