"""Stores short-lived encrypted records about requests.

A record holds the response to a console form, the response to an API call that had an idempotency key, or the text
typed into a form that could not be saved. Any of these can contain a secret. Each record's lookup key and encryption
key are therefore derived from a `secret` argument that only the request's sender can supply, so that somebody who has
the database and the `secret_key` setting still cannot read the record.
"""

import hmac
from base64 import urlsafe_b64encode
from datetime import datetime

from cryptography.fernet import Fernet
from sqlalchemy import delete, select

from ..db.models import FormRecord
from ..db.sql import upsert
from ..db.store import Transaction


def reserve(tx: Transaction, secret: bytes, content: bytes, expires_at: datetime) -> bool:
    """Save the record unless an unexpired one exists for `secret`, and return whether it was saved.

    If two requests race, even in different processes, exactly one of them gets True.
    """
    row = _row(secret, content, expires_at)
    insert = upsert(tx.dialect, FormRecord).values(row)
    claim = insert.on_conflict_do_update(index_elements=["key"], set_=row, where=FormRecord.expires_at <= tx.now)
    return tx.execute(claim.returning(FormRecord.key)).first() is not None


def save(tx: Transaction, secret: bytes, content: bytes, expires_at: datetime, tenant: str | None = None) -> None:
    row = _row(secret, content, expires_at) | {"tenant": tenant}
    tx.execute(upsert(tx.dialect, FormRecord).values(row).on_conflict_do_update(index_elements=["key"], set_=row))


def read(tx: Transaction, secret: bytes, *, even_if_expired: bool = True) -> bytes | None:
    query = select(FormRecord.content).where(FormRecord.key == _key(secret))
    content = tx.execute(query if even_if_expired else query.where(FormRecord.expires_at > tx.now)).scalar()
    return None if content is None else _cipher(secret).decrypt(content)


def remove(tx: Transaction, secret: bytes) -> None:
    tx.execute(delete(FormRecord).where(FormRecord.key == _key(secret)))


def _row(secret: bytes, content: bytes, expires_at: datetime) -> dict[str, object]:
    return {"key": _key(secret), "content": _cipher(secret).encrypt(content), "expires_at": expires_at}


def _key(secret: bytes) -> str:
    return hmac.digest(secret, b"key", "sha256").hex()


def _cipher(secret: bytes) -> Fernet:
    return Fernet(urlsafe_b64encode(hmac.digest(secret, b"cipher", "sha256")))
