"""Checks an operator's name and password, and throttles logins after repeated failures."""

from datetime import timedelta
from functools import cache
from secrets import token_hex

from sqlalchemy import select, update

from ..db.models import LoginFailure, Operator
from ..db.sql import upsert
from ..db.store import Store, Transaction
from ..errors import Refused
from .api_keys import hash_token
from .operators import hash_password, operator_named, password_matches

# These are the numbers of failed logins allowed before waiting starts: for one name from one IP address, for one IP
# address, and for one name. The limit for a name is highest, so that a stranger cannot easily lock its owner out.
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
    """Return the operator with this name and password. `address` is the client's IP address."""
    with store.write() as tx:
        operator = operator_named(tx, name)
        name = operator.name if operator else name.strip().lower()
        pair, by_address, by_name = map(hash_token, (f"pair {address} {name}", f"address {address}", f"name {name}"))
        # Count the login as failed before checking the password, so that parallel guesses are throttled too.
        _count_failure(tx, {pair: _FREE_FOR_PAIR, by_address: _FREE_FOR_ADDRESS, by_name: _FREE_FOR_NAME})
    # Check against a dummy hash if there is no real one, so that the response time does not reveal which names exist.
    stored = operator.password_hash if operator else ""
    if not (password_matches(stored or _dummy_hash(), password) and stored and operator):
        raise WrongPassword
    with store.write() as tx:
        for subject in sorted((pair, by_address, by_name)):
            left = LoginFailure.count - 1 if subject == by_address else 0
            tx.execute(update(LoginFailure).where(LoginFailure.subject == subject).values(count=left))
    return operator


def _count_failure(tx: Transaction, free: dict[str, int]) -> None:
    """Count a failed login against each subject, or raise `TooManyFailures` if any subject must still wait.

    `free` maps each subject (a hashed name, IP address or both) to the number of failures that it is allowed without
    waiting. After that many, the wait starts at 5 seconds and doubles with each further failure.
    """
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
        raise TooManyFailures(wait)  # raising rolls the transaction back, so this login is not counted


@cache
def _dummy_hash() -> str:
    return hash_password(token_hex(16))
