"""A claim is the right to make one attempt of a delivery. It carries everything that the attempt needs."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from operator import attrgetter
from typing import NamedTuple

import msgspec

from ..db.vault import Vault
from ..queue.bypass import BypassReason
from ..queue.due import DueRow
from ..queue.rows import EndpointRow, QueuedRow

# An endpoint is fast if its last attempt succeeded within this time and none of its open requests is older than that.
# Every other endpoint is slow: one that fails, hangs or takes longer, and one that has never had an attempt.
FAST_WITHIN = timedelta(seconds=2)


@dataclass(slots=True)
class Content:
    """A message's payload and trace id. Attempts that share this object decrypt the payload only once."""

    vault: Vault
    encrypted: bytes | None = None
    traceparent: str | None = None
    _payload: bytes | None = None

    def payload(self) -> bytes | None:
        if self.encrypted:
            self._payload, self.encrypted = self.vault.decrypt_payload(self.encrypted), None
        return self._payload


class Payload(msgspec.Struct, frozen=True, gc=False):
    """Identifies a request's body for the purpose of counting the bytes in flight."""

    message_id: str
    size: int
    delivery_id: str = ""  # Set if the endpoint has a template, whose output no other request shares.


@dataclass(slots=True, eq=False)
class Slot:
    """A concurrency slot. A request occupies one from its claim until its result is recorded."""

    endpoint_id: str
    tenant: str
    payload: Payload | None  # None if it is too small to be counted.
    taken_at: datetime
    slow: bool
    overdue: bool = False
    rendered: int | None = None  # The size of the template's output, which the attempt sets once it is known.


class Target(NamedTuple):
    """The columns of `Endpoint` that say where and how to send. It stays equal until the endpoint is edited."""

    id: str
    tenant: str
    kind: str
    revision: int
    url: str
    timeout: float | None
    accepted_statuses: tuple[int, ...]
    signing: str
    signature_header: str | None
    key_id: str | None
    template: str | None
    sealed: bytes
    grace_ends_at: datetime | None

    @classmethod
    def of(cls, endpoint: EndpointRow) -> "Target":
        return cls._make(_read_target(endpoint))


_read_target = attrgetter(*Target._fields)


@dataclass(slots=True)
class Claim:
    """The right to make one attempt of a delivery until `expires_at`, with everything that the attempt needs."""

    delivery_id: str
    message_id: str
    event_type: str
    series: int
    number: int
    priority: int
    size: int
    due_at: int | None  # When the delivery fell due, in microseconds since 1970
    target: Target
    id: str  # The delivery's row has the same claim id for as long as the claim is valid.
    expires_at: datetime
    content: Content | None = None  # `open` turns it into `payload` and `traceparent`.
    payload: bytes | None = None  # The body that is sent.
    traceparent: str | None = None
    bypass: BypassReason | None = None
    held_since: datetime | None = None  # Since when the open circuit breaker that it bypasses has held it.
    ordered: bool = False  # Whether the next delivery of an ordering group may be waiting for the result.
    slot: Slot | None = None  # None if this object was made from the delivery's row, for a lease or an expired claim.

    @classmethod
    def of(cls, row: DueRow | QueuedRow, target: Target, claim_id: str, expires_at: datetime) -> "Claim":
        about = row.id, row.message_id, row.event_type, row.series, row.attempts + 1, row.priority, row.payload_size
        return cls(*about, row.due_at, target, claim_id, expires_at)

    def open(self) -> None:
        """Decrypt the payload. The attempt does this, so that the thread which makes all claims is not slowed."""
        if content := self.content:
            self.content, self.payload, self.traceparent = None, content.payload(), content.traceparent
