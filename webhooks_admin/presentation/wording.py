"""The labels, explanations and icons that pages and mails show for statuses, endpoint states and error codes."""

from datetime import datetime
from ipaddress import ip_address
from typing import NamedTuple

from ..db.disclosure import payloads_are_visible
from ..db.models import Attempt, Endpoint
from ..endpoints import states
from ..endpoints.states import State
from ..endpoints.stuck import Blocker
from ..protocol.addresses import AddressPolicy
from ..protocol.outcomes import (
    AFTER_A_REDIRECT,
    CERTIFICATE_WITHHELD,
    LEASE_RAN_OUT,
    NOT_RETRIED,
    NOT_SENT,
    REPORTED,
    SENDING_SIDE_ERRORS,
    TOKEN_SERVER_ANSWERED,
    ErrorCode,
    describe_reported_status,
    describe_status,
)
from ..protocol.status_phrases import PHRASES
from ..publishing.alerts import Alert
from ..signing.schemes import signing_problem

STATUSES = {
    "succeeded": ("good", "check-circle-fill"),
    "failed": ("bad", "x-circle-fill"),
    "retrying": ("warn", "arrow-repeat"),
    "pending": ("info", "clock"),
    "sending": ("info", "send"),
    "cancelled": ("quiet", "slash-circle"),
}
_STATES = {
    State.DELETED: ("Deleted", "quiet", "trash"),
    State.DISABLED: ("Disabled", "bad", "slash-circle-fill"),
    State.PAUSED: ("Paused", "info", "pause-circle-fill"),
    State.CANNOT_SIGN: ("Cannot sign", "bad", "key-fill"),
    State.FAILING: ("Failing", "warn", "exclamation-triangle-fill"),
    State.HEALTHY: ("Healthy", "good", "check-circle-fill"),
}
CANCEL_REASONS = {
    "endpoint_disabled": "the endpoint was disabled",
    "endpoint_deleted": "the endpoint was deleted",
    "manual": "someone asked for that",
    "retracted": "its message was retracted",
    "erased": "its payload was erased",  # stored as `manual`; see `diagnosis.cancels_of`
}
ALERTS = {
    Alert.ENDPOINT_DISABLED: "An endpoint was disabled, after repeated failures, a 410 or by hand.",
    Alert.ENDPOINT_FAILING: "An endpoint has kept failing, and its circuit breaker holds its deliveries.",
    Alert.ENDPOINT_RECOVERED: "A failing endpoint has had a success, and its backlog is being sent.",
    Alert.ENDPOINT_BEHIND: "An endpoint's deliveries have waited long for its rate limit or its consumer.",
    Alert.DELIVERY_FAILED: "A delivery failed for good, after its last attempt.",
    Alert.REDELIVERY_FINISHED: "A bulk redelivery has queued everything.",
    Alert.RECOVERY_FINISHED: "A recovery has queued everything, for all of its endpoints.",
    Alert.API_KEY_EXPIRING: "An API key will expire soon.",
}
_ERRORS: dict[str, tuple[str, str]] = {
    ErrorCode.REDIRECT_NOT_FOLLOWED: (
        "Redirect not followed",
        "The receiver answered with a redirect. Set the endpoint's URL to the address that it redirects to. "
        "If it redirects after doing its work, add the status to the endpoint's accepted statuses.",
    ),
    ErrorCode.TOO_MANY_REDIRECTS: (
        "Too many redirects",
        "The receiver redirected more often than is allowed. Set the endpoint's URL to the final address.",
    ),
    ErrorCode.REDIRECT_DOWNGRADE: (
        "Redirect to http",
        "The receiver redirected from https to plain http, which would expose the payload.",
    ),
    ErrorCode.TIMEOUT: (
        "Timed out",
        "The receiver did not answer in time. It may have got the request all the same. "
        "It should answer first and do its work afterwards.",
    ),
    ErrorCode.CONNECTION: (
        "Connection failed",
        "The connection was refused or broke off. Check that the receiver is running and no firewall is in the way.",
    ),
    ErrorCode.TLS: (
        "TLS failed",
        "No secure connection could be made. Check the certificate's dates, its host name and its chain, "
        "the ciphers on offer, and whether the receiver wants a client certificate.",
    ),
    ErrorCode.UNRESOLVED: ("Host not found", "The host name has no address. Check its spelling and its DNS records."),
    ErrorCode.BLOCKED: (
        "Address blocked",
        "The host has a private or blocked address, so nothing was sent. Use a public address.",
    ),
    ErrorCode.CANNOT_PIN: (
        "Address not checked",
        "The connection would have gone to an address that had not been checked, so nothing was sent.",
    ),
    ErrorCode.SIGNING: (
        "Cannot sign",
        "The request could not be signed, so nothing was sent. Check the endpoint's signing scheme and key id.",
    ),
    ErrorCode.TEMPLATE: (
        "Template failed",
        "The endpoint's template could not make a body of this message, so nothing was sent. "
        "Correct the template, then redeliver.",
    ),
    ErrorCode.OAUTH: (
        "No OAuth token",
        "The token server gave no access token, so the receiver was not called. Check the endpoint's OAuth settings.",
    ),
    ErrorCode.PROXY: (
        "Proxy failed",
        "The sender's own proxy was down or made no tunnel, so nothing was sent. The receiver is not at fault.",
    ),
    ErrorCode.NOT_PULLED: (
        "Not pulled in time",
        "No consumer came for the delivery before it expired. Check that the consumer is running, then redeliver.",
    ),
    ErrorCode.WORKER_LOST: (
        "Worker lost",
        "The sender stopped during the attempt. The receiver is not at fault, and may have got the request.",
    ),
    ErrorCode.UNEXPECTED: (
        "Internal error",
        "There was an internal error on the sending side. The receiver is not at fault.",
    ),
}


class Condition(NamedTuple):
    """How pages present an endpoint's state: a badge's label, colour and icon, with the state's cause and start."""

    label: str
    tone: str
    icon: str
    cause: str = ""
    since: datetime | None = None


def error_title(error_code: str | None, status_code: int | None) -> str:
    if error_code in _ERRORS:
        return _ERRORS[error_code][0]
    return f"HTTP {status_code} {PHRASES.get(status_code or 0, '')}".strip()


def error_meaning(error_code: str | None, status_code: int | None, pulled: bool = False) -> str:
    if pulled and status_code:
        return describe_reported_status(status_code)
    if pulled and error_code == ErrorCode.TIMEOUT:
        return LEASE_RAN_OUT
    return _ERRORS[error_code][1] if error_code in _ERRORS else describe_status(status_code or 0)


def is_sending_side_error(error_code: str | None) -> bool:
    return error_code in SENDING_SIDE_ERRORS


def sent_a_request(attempt: Attempt) -> bool:
    return attempt.error_code not in NOT_SENT or AFTER_A_REDIRECT in (attempt.error_message or "")


def attempt_details(attempt: Attempt, for_customer: bool) -> dict[str, str | None]:
    """Return the attempt's error message and IP address, as this reader may see them.

    The stored message can name settings and private addresses, so a customer usually gets a general explanation of the
    error code instead. A customer is never shown a private address. A support operator always gets the explanation.
    """
    meaning = attempt.error_code and error_meaning(attempt.error_code, attempt.status_code)
    if not for_customer:
        message = attempt.error_message if payloads_are_visible() else meaning
        return {"error_message": message, "address": attempt.address}
    public = attempt.address and not AddressPolicy().refusal(ip_address(attempt.address))
    if CERTIFICATE_WITHHELD in (attempt.error_message or ""):
        meaning = f"{meaning} {CERTIFICATE_WITHHELD}"
    harmless = attempt.error_code == ErrorCode.TEMPLATE or (attempt.error_message or "").startswith(
        (TOKEN_SERVER_ANSWERED, REPORTED, LEASE_RAN_OUT)
    )
    return {
        "error_message": attempt.error_message if harmless else meaning,
        "address": attempt.address if public and attempt.error_code not in NOT_RETRIED else None,
    }


def condition(endpoint: Endpoint) -> Condition:
    error = error_title(endpoint.error_code, endpoint.status_code) if endpoint.error_code else ""
    state = states.state_of(endpoint)
    cause = {
        State.DELETED: "Only its history is kept",
        State.DISABLED: {
            "failures": f"Deliveries kept failing{error and ': ' + error}",
            "gone": f"{REPORTED if endpoint.is_pull else 'The receiver answered'} 410 Gone",
        }.get(endpoint.disabled_reason or "", "Turned off by hand"),
        State.PAUSED: "Deliveries wait until it is resumed",
        State.CANNOT_SIGN: signing_problem(endpoint.signing, endpoint.key_id) or "",
        State.FAILING: error,
    }.get(state, "")
    return Condition(*_STATES[state], cause, states.since(endpoint, state))


def stuck_condition(blocker: Blocker) -> Condition:
    which = f"the ordering key {blocker.ordering_key}" if blocker.ordering_key else "no ordering key"
    error = f": {error_title(blocker.error_code, blocker.status_code)}" if blocker.error_code else ""
    return Condition("Stuck", "warn", "list-ol", f"Messages with {which} wait for a retry{error}", blocker.queued_at)
