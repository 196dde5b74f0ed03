"""Starts, looks up and ends operators' console sessions."""

from datetime import timedelta
from secrets import token_hex

from sqlalchemy import delete, select

from ..db.models import Operator, OperatorSession
from ..db.store import Transaction
from . import roles
from .api_keys import hash_token
from .password_logins import WrongPassword

LIFETIME = timedelta(days=7)


def start(tx: Transaction, operator: Operator, lifetime: timedelta = LIFETIME) -> str:
    """Start a session and return its session token.

    Raise `WrongPassword` if the operator's password has changed since `operator` was loaded.
    """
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
