"""Queue jobs. Each is only a wake-up call, so it carries tokens and ids and may be lost or repeated."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum


@dataclass(frozen=True, slots=True)
class Deliver:
    tokens: tuple[str, ...]
    at: datetime | None = None


class Kind(StrEnum):
    """The kinds of chunked work. Each is also the name of its Huey task, which queued jobs hold, so none may change."""

    REDELIVER = "redeliver"  # its subject is the id of a bulk redelivery or a replay
    RECOVER = "recover"  # the id of a recovery
    CHANGE_BACKLOG = "change_backlog"  # the id of an endpoint
    DISMISS = "dismiss"  # the id of an endpoint, or nothing for all
    ERASE = "erase"  # the id of an erasure
    PRUNE = "prune_more"  # nothing


@dataclass(frozen=True, slots=True)
class Continue:
    """Do the next chunk of some work; see `chunked`."""

    kind: Kind
    subject: str = ""
    token: str = ""
    cursor: str = ""


Job = Deliver | Continue
