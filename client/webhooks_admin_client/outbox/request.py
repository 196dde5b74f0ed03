"""Sends one batch of the outbox to the service. Nothing here uses the database."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace

from ..clients import Client
from ..errors import ApiError
from ..inputs import OPTIONAL_TEXTS, NewMessage
from ..operations import batch_call
from .batches import Batch

RATE_LIMITED, BEING_ERASED = "rate_limited", "tenant_being_erased"
_CODES_ABOUT_MESSAGES = {"invalid", "invalid_json", "idempotency_conflict", BEING_ERASED, RATE_LIMITED}


@dataclass(frozen=True)
class Refusal:
    """Why a batch was refused, in the cases where the cause is one of its messages or one of its tenants."""

    reason: str
    index: int | None  # The position in the batch of the row that caused the refusal, if that is known.
    code: str | None = None
    retry_after: int | None = None


class Request:
    """A request that publishes one batch. It runs in a thread, so that the relay can send other batches meanwhile.

    The result of `answer` is None if the service accepted the batch, and a `Refusal` if it refused a message or a
    tenant. Any other failure, such as a wrong API key or an outage, becomes the exception of `answer`.
    """

    def __init__(
        self, client: Client, batch: Batch, clock: Callable[[], float], *, isolated: bool, read_timeout: float | None
    ) -> None:
        self.batch, self.isolated = batch, isolated
        self.overdue = False  # The relay sets this when it stops holding other batches back for the answer.
        self.answer: Future[Refusal | None] = Future()
        self._client, self._read_timeout = client, read_timeout
        self._clock, self._started_at = clock, clock()
        # An executor would keep the program from exiting until an abandoned request had timed out.
        threading.Thread(target=self._run, name="webhooks-outbox", daemon=True).start()

    @property
    def age(self) -> float:
        """The seconds since the request was started."""
        return self._clock() - self._started_at

    def _run(self) -> None:
        try:
            self.answer.set_result(self._send())
        except BaseException as error:
            self.answer.set_exception(error)

    def _send(self) -> Refusal | None:
        messages = []
        for index, row in enumerate(self.batch.rows):
            try:
                texts = {name: getattr(row, name) for name in OPTIONAL_TEXTS}
                messages.append(NewMessage(row.tenant, row.event_type, row.payload, tags=row.tags, **texts))
            except (TypeError, ValueError) as error:  # Somebody has edited the row and made it invalid.
                return Refusal(str(error), index)
        call = replace(batch_call(messages), may_retry=self._may_retry, read_timeout=self._read_timeout)
        try:
            published = self._client._perform(call)
        except ApiError as error:
            if error.status != 413 and error.code not in _CODES_ABOUT_MESSAGES:
                raise
            return Refusal(str(error), 0 if len(messages) == 1 else error.index, error.code, error.retry_after)
        if len(published) != len(messages):
            raise ApiError(200, "unexpected_answer", "The answer does not list the batch's messages. Check the URL.")
        return None

    def _may_retry(self, error: Exception) -> bool:
        """Stop the client from repeating a slow or rate-limited batch, because the relay divides such a batch first."""
        return not self.overdue and not (isinstance(error, ApiError) and error.code == RATE_LIMITED)
