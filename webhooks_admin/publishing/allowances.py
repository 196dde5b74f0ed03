"""Enforces each tenant's publish limit across all web processes, without adding a round trip to a publish.

A tenant has an allowance that holds one minute's worth of messages and refills evenly. A publishing transaction reads
the allowance, without a lock, in the round trip that reads the endpoints. It charges the allowance in its last
statement, which is sent together with the commit. The allowance's row is therefore locked only during the commit, and
no publish waits for a large batch of the same tenant.

Another process may use up the allowance between the read and the charge. A check constraint then fails the charge, the
transaction is rolled back, and its caller tries again with a fresh reading. See `was_outrun`.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from math import ceil, inf
from typing import Any, NamedTuple, Protocol, TypeVar

from sqlalchemy import BigInteger, bindparam, case, func, select, type_coerce

from ..db.dialects import violates_check
from ..db.models import PublishAllowance, Tenant
from ..db.pipeline import Statement
from ..db.sql import Keys, Record, Rows, upsert
from ..db.store import Store, Transaction
from ..errors import RateLimited
from ..values.times import to_micros
from .messages import IdempotencyKey, is_used, used_keys

# Times in this module are in microseconds.
_SECOND = 1_000_000
_MINUTE = 60 * _SECOND
# Racing processes may together overdraw a twentieth of the limit. Without this margin, a tenant that publishes far over
# its limit would have other tenants' messages rolled back whenever two processes took its last message.
_MARGIN = _MINUTE // 20

# These are the kinds of fact in `Store.cache`.
_UNLIMITED, _USED_UP = "no publish limit", "publish allowance used up"


class Countable(Protocol):
    tenant: str
    idempotency_key: str | None
    place: str | None


M = TypeVar("M", bound=Countable)


class _Allowance(NamedTuple):
    tenant: str
    per_minute: int
    full_at: int

    @property
    def interval(self) -> int:
        """The time that the allowance takes to gain one message."""
        return _MINUTE // self.per_minute

    def left(self, now: int) -> int:
        return max(0, (_MINUTE - max(0, self.full_at - now)) // self.interval)

    def emptied(self, now: int) -> "_Allowance":
        """Return the allowance as it is once all that is left has been used."""
        return self._replace(full_at=max(self.full_at, now) + self.left(now) * self.interval)

    def refusal(self, message: Countable, now: int) -> RateLimited:
        seconds = max(1, ceil((self.full_at + self.interval - _MINUTE - now) / _SECOND))
        cause = f"The tenant {self.tenant} is over its publish limit of {self.per_minute:,} a minute. "
        cause += f"Nothing was stored. Repeat the call in {seconds:,} s."
        field = f"{message.place}.tenant" if message.place else ""
        return RateLimited(f"{field}: {cause}" if field else cause, retry_after=seconds, field=field)


class _Charge(Record):
    tenant: str
    per_minute: int
    full_at: int  # What it would be if the allowance had been full.
    latest_full_at: int


_TENANTS, _CHARGES = Keys("publishers"), Rows("charges", _Charge)


def _read(dialect: str) -> Any:
    planned = select(Tenant.publish_limit_per_minute).where(Tenant.id == _TENANTS["key"]).scalar_subquery()
    limit = func.coalesce(planned, bindparam("setting", type_=BigInteger))
    limits = _TENANTS.select(_TENANTS["key"].label("tenant"), limit.label("per_minute")).subquery().c
    full_at = select(type_coerce(PublishAllowance.full_at, BigInteger)).where(
        PublishAllowance.tenant == limits.tenant, PublishAllowance.per_minute == limits.per_minute
    )
    return select(*limits, func.coalesce(full_at.scalar_subquery(), 0)).where(limits.per_minute > 0)


def _charge(dialect: str) -> Any:
    statement, now = _CHARGES.insert(upsert(dialect, PublishAllowance)), bindparam("now", type_=BigInteger)
    old, new = (type_coerce(row.full_at, BigInteger) for row in (PublishAllowance, statement.excluded))
    changes = {"full_at": new + case((old > now, old - now), else_=0)}
    changes["latest_full_at"] = statement.excluded.latest_full_at
    return statement.on_conflict_do_update(index_elements=["tenant", "per_minute"], set_=changes)


_READ = Statement(_read, _Allowance)
_CHARGE: Statement[None] = Statement(_charge)


class Allowances:
    """The allowances of the tenants that one transaction publishes for.

    Make it before the transaction's first read, so that the two share a round trip. With `one_call`, the messages are a
    batch, which may overdraw an allowance that has anything left. Otherwise each message is a call of its own.
    """

    def __init__(self, tx: Transaction, tenants: Iterable[str], *, one_call: bool) -> None:
        self._tx, self._one_call = tx, one_call
        self._facts = tx.store.cache.at(tx.now)
        self._asked = [tenant for tenant in tenants if (_UNLIMITED, tenant) not in self._facts]
        if self._asked:
            self._reply = tx.send(_READ, _TENANTS.of(self._asked) | {"setting": tx.settings.publish_limit_per_minute})

    @cached_property
    def _limited(self) -> dict[str, _Allowance]:
        limited = {row.tenant: row for row in self._reply.rows} if self._asked else {}
        self._facts.update({(_UNLIMITED, tenant): True for tenant in self._asked if tenant not in limited})
        return limited

    def refusals(self, messages: Sequence[Countable]) -> dict[int, RateLimited]:
        """Return the refusal of each message that is over its tenant's limit, by the message's index."""
        if not self._limited:
            return {}
        now = to_micros(self._tx.store.clock())
        if over := self._over_limit(messages, now, set()):
            # Repeats are neither counted nor refused. They are looked up only now, which costs a round trip.
            tenants = {messages[index].tenant for index in over}
            keys = [_key(message) for message in messages if message.tenant in tenants]
            over = self._over_limit(messages, now, used_keys(self._tx, keys))
        refusals = {}
        for index in over[:1] if self._one_call else over:
            tenant = messages[index].tenant
            self._facts[_USED_UP, tenant] = empty = self._limited[tenant].emptied(now)
            refusals[index] = empty.refusal(messages[index], now)
        return refusals

    def _over_limit(self, messages: Sequence[Countable], now: int, used: set[IdempotencyKey]) -> list[int]:
        left: dict[str, float] = {tenant: allowance.left(now) for tenant, allowance in self._limited.items()}
        if self._one_call:
            left = {tenant: inf if count else 0 for tenant, count in left.items()}
        over = []
        for index, message in enumerate(messages):
            if message.tenant not in left or (message.idempotency_key and _key(message) in used):
                continue
            if left[message.tenant]:
                left[message.tenant] -= 1
                used.add(_key(message))
            else:
                over.append(index)
        return over

    def charge(self, tenants: Iterable[str]) -> None:
        """Take one message from the allowance of each entry of `tenants`. Make this the transaction's last write."""
        if not self._limited:
            return
        now, charges = to_micros(self._tx.store.clock()), []
        # The rows are locked in sorted order, so that concurrent commits wait for each other and do not deadlock.
        for tenant, count in sorted(Counter(filter(self._limited.__contains__, tenants)).items()):
            allowance = self._limited[tenant]
            cost = count * allowance.interval
            overdraft = cost - allowance.interval if self._one_call else 0
            charges.append(_Charge(tenant, allowance.per_minute, now + cost, now + _MINUTE + _MARGIN + overdraft))
        if charges:
            self._tx.send(_CHARGE, _CHARGES.bind(charges) | {"now": now})


def was_outrun(error: Exception) -> bool:
    """Return whether a transaction was rolled back because another had used up an allowance since it was read."""
    return violates_check(error, "ck_publish_allowances_not_outrun")


def refusing_recent_overruns(store: Store, messages: Iterable[M]) -> Iterator[M]:
    """Yield the messages, but raise `RateLimited` at the first of a tenant whose allowance is known to be used up.

    This spares a refused call the checking of its payloads and a place in a write transaction, so that a runaway
    producer costs other tenants little. It makes a query only for such a message that may be a repeat.
    """
    now = store.clock()
    facts, seen = store.cache.at(now), set()
    for message in messages:
        if message.tenant not in seen and (allowance := facts.get((_USED_UP, message.tenant))):
            seen.add(message.tenant)
            if not allowance.left(to_micros(now)) and not _is_repeat(store, message):
                raise allowance.refusal(message, to_micros(now))
        yield message


def _is_repeat(store: Store, message: Countable) -> bool:
    return message.idempotency_key is not None and is_used(store, message.tenant, message.idempotency_key)


def _key(message: Countable) -> IdempotencyKey:
    return message.tenant, message.idempotency_key
