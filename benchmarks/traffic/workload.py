"""What every sender is given to send: numbered invoices of about 1 KB, dealt out to endpoints in turn."""

import hashlib
import re

ENDPOINTS = 50
EVENT_TYPE = "invoice.paid"
# Messages that get connections opened and code loaded before anything is measured.
WARM_UP = range(10**7, 10**7 + ENDPOINTS)

_NUMBER = re.compile(rb"number-(\d+)")
_INVOICE = (
    '{"id":"number-%09d","object":"invoice","status":"paid","currency":"eur","created":17%08d,'
    '"customer":{"id":"cus_%s","email":"billing@%s.example"},"payment":"pay_%s",'
    '"amount_due":%d,"amount_paid":%d,"lines":[%s]}'
)
_LINE = (
    '{"id":"il_%s","product":"prod_%s","description":"Monthly subscription",'
    '"quantity":%d,"amount":%d,"period":{"start":17%08d,"end":17%08d}}'
)
_MONTH = 30 * 86400


def payload(number: int) -> bytes:
    """The same number always gives the same invoice. All have one length, and compress to about two fifths of it."""
    noise = hashlib.shake_128(b"%d" % number).digest(73)
    created, amounts = int.from_bytes(noise[:3]), [2500 + 29 * byte for byte in noise[3:7]]
    ids = iter(noise[7:].hex(" ", -6).split())
    head = number, created, next(ids), next(ids), next(ids), sum(amounts), sum(amounts)
    lines = (_LINE % (next(ids), next(ids), 1 + amount % 9, amount, created, created + _MONTH) for amount in amounts)
    return (_INVOICE % (*head, ",".join(lines))).encode()


PAYLOAD_BYTES = len(payload(0))


def number_in(body: bytes) -> int:
    """The number of the payload in `body`, which a peer wraps in its own envelope; -1 if it is cut or missing."""
    match = _NUMBER.search(body)
    return int(match[1]) if match and len(body) >= PAYLOAD_BYTES else -1


def tenant(index: int) -> str:
    return f"tenant-{index}"


def dealt(numbers: range, endpoints: int = ENDPOINTS) -> set[tuple[int, int]]:
    """(message, endpoint) for each request that should arrive."""
    return {(number, number % endpoints) for number in numbers}
