"""Adds logins, and refused ones, to the audit log."""

from ..db.models import Operator
from ..db.store import Actor, Transaction
from ..errors import Refused
from . import audit

# Operators' names have no brackets, so this is never one of them.
UNKNOWN = "(unknown)"


def record_login(tx: Transaction, operator: Operator, address: str) -> None:
    how = "single sign-on" if operator.oidc_issuer else "password"
    audit.record(tx, "login.succeeded", _with_address(how, address), actor=Actor("console", operator.name))


def record_refusal(tx: Transaction, name: str | None, refusal: Refused, address: str) -> None:
    """Record a refused login. `name` must not be text as it was typed, which can be a password in the wrong field."""
    why = refusal.code.replace("_", " ")
    audit.record(tx, "login.refused", _with_address(why, address), actor=Actor("console", name or UNKNOWN))


def _with_address(detail: str, address: str) -> str:
    return f"{detail}, from {address}" if address else detail
