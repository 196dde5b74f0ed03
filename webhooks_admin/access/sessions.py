"""Operators' sessions, and the slowing of failed logins."""

from datetime import timedelta
from functools import cache
from secrets import token_hex

from sqlalchemy import delete, select, update

from ..db.models import LoginFailure, Operator, OperatorSession
from ..db.sql import upsert
from ..db.store import Store, Transaction
from ..errors import Refused
from . import roles
from .api_keys import hash_token
from .operators import hash_password, operator_named, password_matches

LIFETIME = timedelta(days=7)

# The name alone is allowed the most, so that a stranger's guesses do not soon lock its owner out.
_FREE_FOR_PAIR, _FREE_FOR_ADDRESS, _FREE_FOR_NAME = 5, 20, 50
_LONGEST_WAIT = timedelta(minutes=15)
_FORGOTTEN_AFTER = timedelta(hours=1)


class WrongPassword(Refused):
    code = "wrong_password"

    def __init__(self) -> None:
        super().__init__("The name or the password is wrong.")


class TooManyFailures(Refused):
    code = "too_many_failures"

    def __init__(self, wait: timedelta) -> None:
        super().__init__("Too many logins have failed.")
        self.wait = wait


def verify(store: Store, name: str, password: str, address: str) -> Operator:
    with store.write() as tx:
        operator = operator_named(tx, name)
        name = operator.name if operator else name.strip().lower()
        pair, by_address, by_name = map(hash_token, (f"pair {address} {name}", f"address {address}", f"name {name}"))
        # Counted as a failure beforehand, so that guesses made side by side are slowed too.
        _count_failure(tx, {pair: _FREE_FOR_PAIR, by_address: _FREE_FOR_ADDRESS, by_name: _FREE_FOR_NAME})
    # An unknown name, or one without a password, takes as long as any other.
    stored = operator.password_hash if operator else ""
    if not (password_matches(stored or _nobodys_hash(), password) and stored and operator):
        raise WrongPassword
    with store.write() as tx:
        for subject in sorted((pair, by_address, by_name)):
            left = LoginFailure.count - 1 if subject == by_address else 0
            tx.execute(update(LoginFailure).where(LoginFailure.subject == subject).values(count=left))
    return operator


def start(tx: Transaction, operator: Operator, lifetime: timedelta = LIFETIME) -> str:
    """The token of a new session, unless the password has changed since `operator` was read."""
    current = select(Operator.password_hash).where(Operator.id == operator.id).with_for_update(read=True)
    if tx.execute(current).scalar() != operator.password_hash:
        raise WrongPassword
    token = token_hex(24)
    tx.session.add(OperatorSession(token_hash=hash_token(token), operator_id=operator.id, expires_at=tx.now + lifetime))
    return token


def operator_for(tx: Transaction, token: str) -> Operator | None:
    live = (OperatorSession.token_hash == hash_token(token), OperatorSession.expires_at > tx.now)
    operator = tx.session.scalar(select(Operator).join(OperatorSession).where(*live))
    return operator if operator and roles.present_role(tx, operator) else None


def end(tx: Transaction, token: str) -> None:
    tx.execute(delete(OperatorSession).where(OperatorSession.token_hash == hash_token(token)))


def _count_failure(tx: Transaction, free: dict[str, int]) -> None:
    """Past its free failures, a subject waits twice as long after each further one."""
    rows = [{"subject": subject, "count": 0, "last_at": tx.now} for subject in sorted(free)]
    tx.execute(upsert(tx.dialect, LoginFailure).on_conflict_do_nothing(), rows)
    query = select(LoginFailure).where(LoginFailure.subject.in_(free)).order_by(LoginFailure.subject)
    wait = timedelta(0)
    for failures in tx.session.scalars(query.with_for_update()).all():
        if tx.now - failures.last_at > _FORGOTTEN_AFTER:
            failures.count = 0
        if (excess := failures.count - free[failures.subject]) >= 0:
            penalty = min(timedelta(seconds=5) * 2 ** min(excess, 10), _LONGEST_WAIT)
            wait = max(wait, failures.last_at + penalty - tx.now)
        failures.count, failures.last_at = failures.count + 1, tx.now
    if wait:
        raise TooManyFailures(wait)  # which rolls the counting back


@cache
def _nobodys_hash() -> str:
    return hash_password(token_hex(16))
