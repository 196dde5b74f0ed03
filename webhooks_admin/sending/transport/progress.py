"""Tracks which step a request has reached, and how much of its time was spent waiting inside this worker."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto


class Phase(Enum):
    UNKNOWN = auto()  # httpx's own transports do not report a phase
    PREPARING = auto()  # waiting for a TLS context, or for permission to start a name lookup
    RESOLVING = auto()
    CONNECTING = auto()
    REACHING_PROXY = auto()
    TUNNELLING = auto()
    SECURING = auto()
    WAITING = auto()


@dataclass(slots=True)
class Progress:
    """The value of a request's `progress` extension, which the caller and the transport share.

    The caller gives the tenant, its own deadline, and the seconds for which the request may wait inside this worker.
    The transport keeps the other fields up to date, so that after a timeout the caller can say which step timed out.
    """

    tenant: str = ""
    may_wait: float = 0
    deadline: asyncio.Timeout | None = None
    is_withdrawn: Callable[[], bool] = bool  # Whether the request must not go on after a wait inside this worker.
    waited: float = 0
    phase: Phase = Phase.UNKNOWN
    address: str | None = None

    @contextmanager
    def preparing(self) -> Iterator[None]:
        """Pause the caller's deadline during a wait that this worker causes, rather than the receiver.

        Once such waits add up to `may_wait`, the deadline expires while `phase` is `PREPARING`.
        """
        if not self.deadline or (expires := self.deadline.when()) is None:
            yield
            return
        now = asyncio.get_running_loop().time
        began, phase, self.phase = now(), self.phase, Phase.PREPARING
        self.deadline.reschedule(began + self.may_wait - self.waited)
        yield
        if self.is_withdrawn():
            raise TimeoutError
        waited, self.phase = now() - began, phase
        self.waited += waited
        self.deadline.reschedule(expires + waited)
