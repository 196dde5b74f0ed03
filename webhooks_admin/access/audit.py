"""Writes the audit log, which records who logged in, and who changed, saw or redelivered what."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import insert, select

from ..db.models import AuditEntry, Endpoint
from ..db.sql import Record, Rows, along_index
from ..db.store import Actor, Transaction
from ..values.ids import id_floor, new_ids
from ..values.times import to_micros


@dataclass(frozen=True, slots=True)
class OperatorActor(Actor):
    """An operator acting in the console. Keys and links record `operator_id`, because an operator's name can change."""

    operator_id: str


@dataclass(frozen=True, slots=True)
class KeyActor(Actor):
    """An API key that makes a change. Key names are not unique, so the audit log also stores `key_id`."""

    key_id: str | None


@dataclass(frozen=True, slots=True)
class LinkActor(Actor):
    """A customer acting through a portal link. `name` is the link's id, and `user` is whom the link was made for."""

    user: str | None


class Subject(NamedTuple):
    """The tenant and endpoint that an audit entry concerns, and a description of the change."""

    tenant: str | None
    endpoint_id: str | None
    detail: str


class _Entry(Record):
    id: str
    created_at: int
    channel: str
    actor: str
    key_id: str | None
    link_user: str | None
    action: str
    tenant: str | None
    endpoint_id: str | None
    detail: str


_ENTRIES = Rows("entries", _Entry)
_INSERT = insert(AuditEntry).from_select(list(_ENTRIES.columns), _ENTRIES.select())


def actor_label(actor: Actor) -> str:
    """Return a label such as "ada (console)", which is stored to show who made or kept an API key or a portal link."""
    return f"{actor.name} ({actor.channel})"


def operator_id_of(actor: Actor) -> str | None:
    return actor.operator_id if isinstance(actor, OperatorActor) else None


def record(
    tx: Transaction,
    action: str,
    detail: str = "",
    *,
    endpoint: Endpoint | None = None,
    tenant: str | None = None,
    actor: Actor | None = None,
) -> None:
    """Add an entry to the audit log.

    `detail` says what changed. It must never contain a value that could be secret, such as the path of a URL.
    """
    subject = Subject(endpoint.tenant, endpoint.id, detail) if endpoint else Subject(tenant, None, detail)
    record_each(tx, action, [subject], actor)


def record_each(tx: Transaction, action: str, subjects: Sequence[Subject], actor: Actor | None = None) -> None:
    """Add one audit entry for each subject, using a single SQL statement."""
    actor = actor or tx.actor
    key_id = actor.key_id if isinstance(actor, KeyActor) else None
    link_user = actor.user if isinstance(actor, LinkActor) else None
    entries = [
        _Entry(entry_id, to_micros(tx.now), actor.channel, actor.name, key_id, link_user, action, *subject)
        for entry_id, subject in zip(new_ids("aud", tx.now, len(subjects)), subjects, strict=True)
    ]
    tx.execute(_INSERT, _ENTRIES.bind(entries))


def has_done(tx: Transaction, actor: Actor, action: str, detail: str, since: datetime) -> bool:
    """Return whether the log has such an entry of this actor from `since` on."""
    same = (AuditEntry.channel == actor.channel, AuditEntry.action == action, AuditEntry.detail == detail)
    recent = select(AuditEntry.id).where(AuditEntry.id >= id_floor("aud", since), *same)
    return tx.execute(along_index(recent, AuditEntry.actor, actor.name, AuditEntry.id).limit(1)).first() is not None
