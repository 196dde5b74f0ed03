"""Describes how an attempt ended, and decides whether its delivery succeeds, is retried or fails."""

from collections.abc import Container, Iterable
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum

from ..errors import Invalid
from .retry import RetryPolicy
from .status_phrases import PHRASES


class ErrorCode(StrEnum):
    HTTP_STATUS = "http_status"
    REDIRECT_NOT_FOLLOWED = "redirect_not_followed"
    TOO_MANY_REDIRECTS = "too_many_redirects"
    REDIRECT_DOWNGRADE = "redirect_downgrade"
    TIMEOUT = "timeout"
    CONNECTION = "connection"
    TLS = "tls"
    UNRESOLVED = "unresolved"
    BLOCKED = "blocked"
    CANNOT_PIN = "cannot_pin"
    SIGNING = "signing"
    TEMPLATE = "template"
    OAUTH = "oauth"
    PROXY = "proxy"
    NOT_PULLED = "not_pulled"  # No attempt has this code. It is set on a delivery that waited too long for a consumer.
    WORKER_LOST = "worker_lost"
    UNEXPECTED = "unexpected"


NOT_RETRIED = frozenset(
    {ErrorCode.BLOCKED, ErrorCode.CANNOT_PIN, ErrorCode.SIGNING, ErrorCode.TEMPLATE, ErrorCode.NOT_PULLED}
)
# With these errors an attempt ends before its request is sent, unless its message has the words `AFTER_A_REDIRECT`.
NOT_SENT = NOT_RETRIED | {ErrorCode.UNRESOLVED, ErrorCode.OAUTH, ErrorCode.PROXY}
AFTER_A_REDIRECT = "This was after a redirect"
# These are errors on the sending side, which do not count against the endpoint.
SENDING_SIDE_ERRORS = frozenset({ErrorCode.PROXY, ErrorCode.WORKER_LOST, ErrorCode.UNEXPECTED})
# An error message that starts with one of these reveals nothing about this service's network, so a customer may see it.
TOKEN_SERVER_ANSWERED = "The token server answered"
REPORTED = "The consumer reported"

LEASE_RAN_OUT = (
    "The consumer pulled the delivery, but reported no result before the lease ran out. "
    "Check that it is running, and that it asks for a lease that is long enough for its work."
)
CERTIFICATE_WITHHELD = "The endpoint's client certificate was withheld, because this is not the origin of its URL."


class AttemptFailed(Exception):
    """Ends an attempt, with an error code and a message that tells the operator what to check."""

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message

    def outcome(self) -> "Outcome":
        return Outcome(self.code, self.message, scheme_missing=isinstance(self, SchemeMissing))


class SchemeMissing(AttemptFailed):
    """This worker lacks the endpoint's signing scheme."""


@dataclass(slots=True)
class Outcome:
    """How one attempt ended. Without an `error_code`, the receiver accepted it."""

    error_code: ErrorCode | None = None
    error_message: str | None = None
    status_code: int | None = None
    excerpt: str | None = None
    truncated: bool = False
    retry_after: int | None = None
    address: str | None = None
    scheme_missing: bool = False

    @property
    def is_sending_side_error(self) -> bool:
        return self.scheme_missing or self.error_code in SENDING_SIDE_ERRORS

    @property
    def accepted(self) -> bool:
        return self.error_code is None

    @property
    def requests_backoff(self) -> bool:
        """Whether the receiver asked, with Retry-After, for a pause in all requests to the endpoint."""
        return self.status_code in (429, 503) and bool(self.retry_after)


@dataclass(frozen=True, slots=True)
class Succeed:
    pass


@dataclass(frozen=True, slots=True)
class Retry:
    after: timedelta


@dataclass(frozen=True, slots=True)
class Fail:
    pass


def next_step(outcome: Outcome, attempt: int, policy: RetryPolicy, *, last: bool = False) -> Succeed | Retry | Fail:
    """Decide what follows an attempt. `last` forbids a retry, as for a test message or a 410 Gone."""
    if outcome.accepted:
        return Succeed()
    if last or outcome.error_code in NOT_RETRIED or attempt >= policy.max_attempts:
        return Fail()
    return Retry(policy.wait(attempt, outcome.retry_after))


_DESCRIPTIONS = {status: f"{status} {phrase}" for status, phrase in PHRASES.items()}
_ADVICE = {
    400: "It rejected the request; check that it verifies the raw body with the current secret.",
    401: "Check the endpoint's credentials and headers, and that the receiver has the current secret.",
    403: "Check the receiver's secret, its firewall and any list of allowed senders.",
    404: "Check the path in the endpoint's URL.",
    405: "Check that the URL accepts POST.",
    409: "If it answers so for a message that it has already, add 409 to the endpoint's accepted statuses.",
    410: "It says that this URL is gone for good; ask its owner for the new one.",
    413: "The payload is larger than it accepts.",
    415: "Check that it accepts application/json.",
    429: "It gets more than it can take; consider a lower rate limit for this endpoint.",
    502: "A proxy in front of it could not reach it; check that it is running.",
    503: "It is down or overloaded.",
    504: "A proxy in front of it gave up waiting; it should answer first and do its work afterwards.",
}


def clean_accepted_statuses(given: Iterable[int] | None) -> tuple[int, ...]:
    statuses = sorted(set(given or ()))
    if wrong := ", ".join([str(status) for status in statuses if not 300 <= status < 500][:10]):
        raise Invalid("accepted_statuses", f"may hold only 300 to 499, not {wrong}; any 2xx is a success as it is.")
    return tuple(statuses)


def is_success(status: int, accepted_statuses: Container[int]) -> bool:
    return 200 <= status < 300 or status in accepted_statuses


def status_phrase(status: int) -> str:
    return _DESCRIPTIONS.get(status, str(status))


def describe_status(status: int) -> str:
    advice = _ADVICE.get(status, "Its reply and its own logs should say why.")
    return f"The receiver answered {status_phrase(status)}. {advice}"


def describe_reported_status(status: int) -> str:
    return f"{REPORTED} {status_phrase(status)}. Its excerpt and its own logs should say why."
