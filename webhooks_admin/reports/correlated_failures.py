"""Tells a wave of failures, which suggests one cause on our side, from endpoints that each have their own trouble."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

# An endpoint begins to fail only when it next gets a message, so a quiet one joins a wave late.
TOGETHER = timedelta(hours=1)
FEWEST_UNRELATED = 5


class Failing(NamedTuple):
    since: datetime
    tenant: str
    host: str
    error_code: str | None
    status_code: int | None


class Wave(NamedTuple):
    """Endpoints that began to fail together, and still do."""

    since: datetime
    endpoints: int
    tenants: int
    hosts: int
    error_code: str | None  # the commonest
    status_code: int | None

    def outweighs(self, succeeding: int) -> bool:
        """Whether it is larger than the number of endpoints that get their messages meanwhile."""
        return max(self.tenants, self.hosts) >= FEWEST_UNRELATED and self.endpoints > succeeding


def largest_wave(failing: Sequence[Failing]) -> Wave | None:
    ordered = sorted(failing, key=lambda endpoint: endpoint.since)
    largest, start = slice(0, 0), 0
    for end, endpoint in enumerate(ordered, 1):
        while endpoint.since - ordered[start].since > TOGETHER:
            start += 1
        if end - start >= largest.stop - largest.start:
            largest = slice(start, end)
    if not (members := ordered[largest]):
        return None
    [(cause, _)] = Counter((member.error_code, member.status_code) for member in members).most_common(1)
    tenants, hosts = {member.tenant for member in members}, {member.host for member in members}
    return Wave(members[0].since, len(members), len(tenants), len(hosts), *cause)
