"""Makes an API call with an `Idempotency-Key` take effect only once.

Publishing does not use this module, because a message's idempotency key is stored with the message.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from hashlib import sha256
from typing import NamedTuple

import msgspec

from ...access import form_records
from ...db.store import Transaction
from ...errors import Conflict, Invalid, quoted
from ...publishing.publisher import MAX_IDEMPOTENCY_KEY
from ...values.names import clean_text
from ..request import Request
from ..security import bearer_token

HEADER = "Idempotency-Key"
LIFETIME = timedelta(days=1)


class Answer(NamedTuple):
    status: int
    body: bytes


class _AnsweredAlready(Exception):
    def __init__(self, answer: Answer) -> None:
        self.answer = answer


def idempotency_key(request: Request) -> str | None:
    # WSGI hands over a header's bytes as Latin-1, and a batch's keys are UTF-8.
    header: str | None = request.environ.get("HTTP_IDEMPOTENCY_KEY")
    try:
        return header and header.encode("latin-1").decode().strip()
    except UnicodeError:
        raise Invalid(HEADER, "is not UTF-8.") from None


class IdempotentCall:
    """An API call whose idempotency key, effect and answer are committed in one transaction.

    If two calls with the same key arrive together, the second waits for the commit of the first. A call that is
    refused, or that only reads as a dry run does, leaves the key unused.
    """

    def __init__(self, request: Request, key: str, body: object, tenant: str | None) -> None:
        self._request, self._tenant = request, tenant
        self._key = clean_text(key, HEADER, MAX_IDEMPOTENCY_KEY)
        # The API key is stored only as a hash, so nobody but its holder can find or decrypt the answer.
        self._secret = msgspec.json.encode([bearer_token(request), request.path_info.rstrip("/"), self._key])
        self._digest = sha256(msgspec.json.encode(body, order="sorted")).digest()
        self._until_answered = ExitStack()
        self._tx: Transaction | None = None

    def answer(self, act: Callable[[], Answer]) -> Answer:
        """Return the stored answer for this key, or else call `act`, which must write only through `self.write`."""
        try:
            with self._request.store.read() as tx:
                self._stop_if_answered(tx)
            with self._until_answered:
                answer = act()
                if self._tx:
                    content = msgspec.msgpack.encode((self._digest, answer))
                    form_records.save(self._tx, self._secret, content, self._tx.now + LIFETIME, self._tenant)
                return answer
        except _AnsweredAlready as first:
            return first.answer

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        """Yield the call's transaction. It stays open after the block, until the answer has been stored in it."""
        if self._tx is None:
            tx = self._until_answered.enter_context(self._request.write())
            while not form_records.reserve(tx, self._secret, b"", tx.now + LIFETIME):
                self._stop_if_answered(tx)
            self._tx = tx
        yield self._tx
        self._tx.flush()

    def _stop_if_answered(self, tx: Transaction) -> None:
        if content := form_records.read(tx, self._secret, even_if_expired=False):
            digest, answer = msgspec.msgpack.decode(content, type=tuple[bytes, Answer])
            if digest != self._digest:
                raise Conflict("idempotency_conflict", f"{HEADER}: {quoted(self._key)} was used with another body.")
            raise _AnsweredAlready(answer)
