"""The jobs that a transaction can put on the Huey queue.

A job only tells a worker to look at the database, and carries nothing but ids, dispatch tokens and a cursor. It is
therefore safe for a job to be lost or to run twice.
"""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum


@dataclass(frozen=True, slots=True)
class Deliver:
    """A job that asks a worker to send the deliveries that hold these dispatch tokens, now or at the time `at`."""

    tokens: tuple[str, ...]
    at: datetime | None = None


class Kind(StrEnum):
    """The kinds of chunked job. A chunked job's "subject" is the id of the thing that the job works on.

    Each value is also the name of a Huey task. Jobs that are already queued hold that name, so the values must not
    change.
    """

    REDELIVER = "redeliver"  # the subject is the id of a redelivery run
    RECOVER = "recover"  # the subject is a recovery's id
    CHANGE_BACKLOG = "change_backlog"  # the subject is an endpoint's id
    DISMISS = "dismiss"  # the subject is an endpoint's id, or empty for all endpoints
    ERASE = "erase"  # the subject is an erasure's id
    THAW = "thaw"  # the subject is the id of a freeze that has been lifted
    RETRACT = "retract"  # the subject is a retraction's id
    PRUNE = "prune_more"  # the subject is empty
    FOLD_USAGE = "fold_more_usage"  # the subject is empty


@dataclass(frozen=True, slots=True)
class Continue:
    """A job that asks a worker to do the next chunk of a chunked job; see `chunked`."""

    kind: Kind
    subject: str = ""
    token: str = ""
    cursor: str = ""


Job = Deliver | Continue
