"""Makes and authenticates the tokens with which consumers pull from pull endpoints.

A token holds the digits of its endpoint's id, so it is found without an index. Only its SHA-256 hash is stored.
"""

import hmac
import re
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from secrets import token_hex

from sqlalchemy import bindparam, select, update

from ..db.column_types import Id
from ..db.lookup import find_endpoint
from ..db.models import BEING_ERASED, Endpoint, QueuedDelivery
from ..db.pipeline import Statement
from ..db.sql import along_index, first_rows
from ..db.store import Store, Transaction
from ..errors import Conflict
from ..values.times import EPOCH
from . import audit
from .api_keys import hash_token

_TOKEN = re.compile(r"whp_(?P<endpoint>[0-9a-f]{32})[0-9a-f]{48}")
_PULL_NOTED_EVERY = timedelta(minutes=1)


@dataclass(slots=True)
class Consumer:
    """The holder of a pull token, who may pull from one endpoint and do nothing else."""

    endpoint_id: str
    tenant: str
    token_hash: str | None
    last_pulled_at: datetime | None
    was_idle: bool = False  # Whether the endpoint had no waiting delivery at `read_at`.
    read_at: datetime = EPOCH

    @property
    def name(self) -> str:
        return self.endpoint_id


_columns = select(Endpoint.id, Endpoint.tenant, Endpoint.pull_token_hash, Endpoint.last_pulled_at)
_waiting = select(QueuedDelivery.id).where(QueuedDelivery.claim_expires_at.is_(None))
_own = along_index(_waiting, QueuedDelivery.endpoint_id, bindparam("own", type_=Id("ep")), QueuedDelivery.id)
_columns = _columns.add_columns(first_rows(_own, 1).scalar_subquery().is_(None))
_CONSUMER = Statement(_columns.where(Endpoint.id == bindparam("endpoint"), ~BEING_ERASED), Consumer)
_NOTE_PULL: Statement[None] = Statement(
    update(Endpoint).where(Endpoint.id == bindparam("endpoint")).values(last_pulled_at=bindparam("at"))
)


def issue(endpoint: Endpoint) -> str:
    """Give a pull endpoint a new token in place of any earlier one, and return it."""
    token = f"whp_{endpoint.id.removeprefix('ep_')}{token_hex(24)}"
    endpoint.pull_token_hash = hash_token(token)
    return token


def rotate(tx: Transaction, tenant: str | None, endpoint_id: str) -> str:
    """Replace the endpoint's token and return the new one. Every process refuses the old one within a second."""
    endpoint = find_endpoint(tx, tenant, endpoint_id, lock=True)
    if not endpoint.is_pull:
        raise Conflict("not_a_pull_endpoint", f"The endpoint {endpoint.id} has a URL, so it has no pull token.")
    tx.follow_ups.append(tx.store.cache.forget)
    audit.record(tx, "pull_token.rotated", endpoint=endpoint)
    return issue(endpoint)


def authenticate(store: Store, token: str) -> Consumer | None:
    """Return the consumer that the token identifies, or None if the token is wrong or has ended."""
    if not (parts := _TOKEN.fullmatch(token)):
        return None
    cache, digest = store.cache.at(store.clock()), hash_token(token)
    if ("pull token", digest) not in cache:
        with store.read() as tx:
            found = tx.send(_CONSUMER, dict.fromkeys(("endpoint", "own"), f"ep_{parts['endpoint']}"))
        if not (found.rows and hmac.compare_digest(found.rows[0].token_hash or "", digest)):
            return None
        cache["pull token", digest] = replace(found.rows[0], read_at=tx.now)
    return cache["pull token", digest]


def note_pull(store: Store, consumer: Consumer) -> None:
    """Store that the consumer has pulled, unless that was stored within the last minute."""
    if consumer.last_pulled_at is None or store.clock() - consumer.last_pulled_at >= _PULL_NOTED_EVERY:
        with store.write() as tx:
            tx.send(_NOTE_PULL, {"endpoint": consumer.endpoint_id, "at": tx.now})
        consumer.last_pulled_at = tx.now
