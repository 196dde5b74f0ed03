"""A claim is the right to make one attempt of a delivery. It carries everything that the attempt needs."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from operator import attrgetter
from typing import NamedTuple

import msgspec

from ..db.vault import Vault
from ..queue.bypass import Why
from ..queue.due import DueRow
from ..queue.rows import EndpointRow, QueuedRow

# An endpoint is prompt if its last attempt succeeded within this time and no open request to it is older. All others
# are slow: those that fail, hang or take their time, and those that were never tried.
PROMPT_WITHIN = timedelta(seconds=2)


@dataclass(slots=True)
class Content:
    """What attempts read of their message. Those that share it decrypt its payload only once."""

    vault: Vault
    encrypted: bytes | None = None
    traceparent: str | None = None
    _payload: bytes | None = None

    def payload(self) -> bytes | None:
        if self.encrypted:
            self._payload, self.encrypted = self.vault.decrypt_payload(self.encrypted), None
        return self._payload


class Payload(msgspec.Struct, frozen=True, gc=False):
    message_id: str
    size: int
    delivery_id: str = ""  # with a template, whose output is that one request's own


@dataclass(slots=True, eq=False)
class Slot:
    """The room that one request takes, from its claim until its result is recorded."""

    endpoint_id: str
    tenant: str
    payload: Payload | None  # if it is large enough to count
    taken_at: datetime
    slow: bool
    overdue: bool = False
    rendered: int | None = None  # the size of its template's output, which the event loop's thread notes here


class Target(NamedTuple):
    """Where and how to send: columns of `Endpoint`, by name. Equal for as long as the endpoint is not edited."""

    id: str
    tenant: str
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
    due_at: int | None  # when the delivery fell due, in microseconds since 1970
    target: Target
    token: str
    expires_at: datetime
    content: Content | None = None  # until the attempt begins
    payload: bytes | None = None  # during the attempt, the body that is sent
    traceparent: str | None = None
    exemption: Why | None = None
    held_since: datetime | None = None  # by the breaker that it is exempt from
    ordered: bool = False  # whether the next of a line may be waiting for its result
    slot: Slot | None = None  # in the worker that made the claim

    @classmethod
    def of(cls, row: DueRow | QueuedRow, target: Target, token: str, expires_at: datetime) -> "Claim":
        about = row.id, row.message_id, row.event_type, row.series, row.attempts + 1, row.priority, row.payload_size
        return cls(*about, row.due_at, target, token, expires_at)

    def open(self) -> None:
        """Decrypt the payload. Whoever makes the attempt does that, and not the thread that every claim waits for."""
        if content := self.content:
            self.content, self.payload, self.traceparent = None, content.payload(), content.traceparent
