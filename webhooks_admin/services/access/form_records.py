"""What is remembered of a console form: the answer that it got, or what was typed into one that could not be saved.

Either can hold a secret. So a record is found and encrypted by a `secret` that only the browser can supply, and the
database with `secret_key` is not enough to read it.
"""

import hmac
from base64 import urlsafe_b64encode
from datetime import datetime

from cryptography.fernet import Fernet
from sqlalchemy import delete, select

from ...storage.models import FormRecord
from ...storage.sql import upsert
from ...storage.store import Transaction


def reserve(tx: Transaction, secret: bytes, content: bytes, expires_at: datetime) -> bool:
    """Saves it unless there is one. Of two that race, in any processes, one gets True."""
    row = upsert(tx.dialect, FormRecord).values(_row(secret, content, expires_at))
    return tx.execute(row.on_conflict_do_nothing().returning(FormRecord.key)).first() is not None


def save(tx: Transaction, secret: bytes, content: bytes, expires_at: datetime) -> None:
    row = _row(secret, content, expires_at)
    tx.execute(upsert(tx.dialect, FormRecord).values(row).on_conflict_do_update(index_elements=["key"], set_=row))


def read(tx: Transaction, secret: bytes) -> bytes | None:
    """Expired or not, until it is pruned."""
    content = tx.execute(select(FormRecord.content).where(FormRecord.key == _key(secret))).scalar()
    return None if content is None else _cipher(secret).decrypt(content)


def remove(tx: Transaction, secret: bytes) -> None:
    tx.execute(delete(FormRecord).where(FormRecord.key == _key(secret)))


def _row(secret: bytes, content: bytes, expires_at: datetime) -> dict[str, object]:
    return {"key": _key(secret), "content": _cipher(secret).encrypt(content), "expires_at": expires_at}


def _key(secret: bytes) -> str:
    return hmac.digest(secret, b"key", "sha256").hex()


def _cipher(secret: bytes) -> Fernet:
    return Fernet(urlsafe_b64encode(hmac.digest(secret, b"cipher", "sha256")))
