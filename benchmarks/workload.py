"""What every sender is given to send: numbered 1 KB messages, dealt out to endpoints in turn."""

import re

ENDPOINTS = 50
EVENT_TYPE = "invoice.paid"
PAYLOAD_BYTES = 1024
# Messages that get connections opened and code loaded before anything is measured.
WARM_UP = range(10**7, 10**7 + ENDPOINTS)

_NUMBER = re.compile(rb"number-(\d+)")


def payload(number: int) -> bytes:
    return (b'{"id":"number-%d","note":"' % number).ljust(PAYLOAD_BYTES - 2, b"x") + b'"}'


def number_in(body: bytes) -> int:
    """The number of the payload in `body`, which a peer wraps in its own envelope; -1 if it is cut or missing."""
    match = _NUMBER.search(body)
    return int(match[1]) if match and len(body) >= PAYLOAD_BYTES else -1


def tenant(index: int) -> str:
    return f"tenant-{index}"


def dealt(numbers: range, endpoints: int = ENDPOINTS) -> set[tuple[int, int]]:
    """(message, endpoint) for each request that should arrive."""
    return {(number, number % endpoints) for number in numbers}
