"""Manages operators, the people who log in to the console, and their passwords and roles."""

import re
from unicodedata import normalize

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from sqlalchemy import delete, select

from ..db.models import Operator, OperatorSession
from ..db.store import Transaction
from ..errors import Conflict, Invalid, NotFound, quoted
from ..settings.admission import Role
from ..values.ids import clean_id, new_id
from . import audit, roles, withdrawal
from .withdrawal import KeyChoice

MIN_PASSWORD, MAX_PASSWORD = 8, 1024

_NAME = re.compile(r"[\w.@+-]{1,128}")
_HASHER = PasswordHasher()


def check_password(password: str) -> None:
    if not MIN_PASSWORD <= len(password) <= MAX_PASSWORD:
        raise Invalid("password", f"must have {MIN_PASSWORD} to {MAX_PASSWORD:,} characters.")


def hash_password(password: str) -> str:
    """Validate and hash a password. Hashing is deliberately slow, so call this before opening a transaction."""
    check_password(password)
    return _HASHER.hash(_normalized_password(password))


def password_matches(password_hash: str, password: str) -> bool:
    try:
        return _HASHER.verify(password_hash, _normalized_password(password))
    except VerificationError:
        return False


def operator_named(tx: Transaction, name: str) -> Operator | None:
    name = _normalized_name(name)
    return tx.session.scalar(select(Operator).where(Operator.name == name)) if _NAME.fullmatch(name) else None


def find_operator(tx: Transaction, operator_id: str, *, lock: bool = False) -> Operator:
    if operator := tx.session.get(Operator, clean_id(operator_id), with_for_update=lock, populate_existing=lock):
        return operator
    raise NotFound(f"There is no operator {quoted(operator_id)}.")


def list_operators(tx: Transaction) -> list[Operator]:
    return list(tx.session.scalars(select(Operator).order_by(Operator.name)))


def clean_new_name(tx: Transaction, name: str) -> str:
    name = _normalized_name(name)
    if not _NAME.fullmatch(name):
        raise Invalid("name", f"{quoted(name)} must be 1 to 128 letters, digits or . @ + - _")
    if operator_named(tx, name):
        raise Invalid("name", f"there is an operator {quoted(name)} already.")
    return name


def create_operator(tx: Transaction, name: str, password_hash: str, role: Role = Role.ADMIN) -> Operator:
    name = clean_new_name(tx, name)
    operator = Operator(
        id=new_id("op", tx.now), name=name, password_hash=password_hash, created_at=tx.now, **roles.columns_for(role)
    )
    tx.session.add(operator)
    audit.record(tx, "operator.created", with_role(operator))
    return operator


def set_password(tx: Transaction, name: str, password_hash: str) -> Operator:
    """Replace the operator's password and end all of the operator's sessions."""
    operator = _existing(tx, name)
    check_is_local(operator)
    operator.password_hash = password_hash
    tx.execute(delete(OperatorSession).where(OperatorSession.operator_id == operator.id))
    audit.record(tx, "operator.password_changed", operator.name)
    return operator


def set_role(tx: Transaction, name: str, role: Role, *, keys: KeyChoice | None = None) -> Operator:
    """Change an operator's role, starting with the operator's next request.

    When an admin gets another role, `keys` says what to do with the API keys that the admin made.
    """
    operator = _existing(tx, name)
    check_is_local(operator)
    if role is not Role.ADMIN and operator.read_only and keys:
        # Nobody is demoted, but a repeated command with a different `keys` choice must still take effect.
        withdrawal.withdraw(tx, operator, keys)
    give_role(tx, operator, role, keys=keys)
    return operator


def give_role(tx: Transaction, operator: Operator, role: Role, *, keys: KeyChoice | None) -> None:
    """Store the operator's role. A demotion ends the operator's portal links and applies `keys` to their API keys."""
    if roles.stored_role(operator) is role:
        return
    if role is Role.ADMIN:
        withdrawal.forget_choices(tx, operator)
    elif not operator.read_only:
        withdrawal.withdraw(tx, operator, keys)
    for column, value in roles.columns_for(role).items():
        setattr(operator, column, value)
    audit.record(tx, "operator.role_changed", with_role(operator))


def check_is_local(operator: Operator) -> None:
    """Raise `Conflict` if the operator uses single sign-on.

    Such an operator must not have a password, which would still work after the provider had closed their account.
    """
    if operator.oidc_issuer:
        raise Conflict(
            "single_sign_on",
            f"{operator.name} uses single sign-on, and so has no password here.",
            hint="Their role comes from oidc_admins, oidc_viewers and oidc_support.",
        )


def remove_operator(tx: Transaction, name: str, keys: KeyChoice | None = None) -> Operator:
    """Delete an operator, ending their sessions and portal links. `keys` says what to do with their API keys."""
    operator = _existing(tx, name)
    withdrawal.withdraw(tx, operator, keys)
    tx.session.delete(operator)
    audit.record(tx, "operator.removed", operator.name)
    return operator


def with_role(operator: Operator) -> str:
    return f"{operator.name} ({roles.stored_role(operator)})"


def _existing(tx: Transaction, name: str) -> Operator:
    if operator := operator_named(tx, name):
        return find_operator(tx, operator.id, lock=True)
    raise NotFound(f"There is no operator {quoted(name)}.", hint="`webhooks-admin operator list` shows them.")


def _normalized_name(name: str) -> str:
    return normalize("NFKC", name).strip().lower()


def _normalized_password(password: str) -> bytes:
    # Different keyboards can encode the same accented letter with different code points.
    return normalize("NFKC", password).encode(errors="surrogatepass")
