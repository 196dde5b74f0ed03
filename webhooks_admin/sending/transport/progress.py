"""How far a request has come."""

from dataclasses import dataclass
from enum import Enum, auto


class Phase(Enum):
    UNKNOWN = auto()  # under a transport that does not report
    RESOLVING = auto()
    CONNECTING = auto()
    REACHING_PROXY = auto()
    TUNNELLING = auto()
    SECURING = auto()
    WAITING = auto()


@dataclass(slots=True)
class Progress:
    """A request's `progress` extension. The transport fills it in, so a caller that gives up can say where it was."""

    phase: Phase = Phase.UNKNOWN
    address: str | None = None
