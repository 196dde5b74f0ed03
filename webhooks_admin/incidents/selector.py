"""Checks which messages an operator has asked to freeze or to retract."""

from dataclasses import dataclass

from ..db.models import SelectorColumns, Tenant
from ..db.store import Transaction
from ..errors import Invalid, quoted
from ..publishing.labels import clean_tag
from ..tenants.registry import refuse_if_being_erased
from ..values.names import SYSTEM_TENANT, check_pattern, clean_name


@dataclass(frozen=True)
class Selector:
    """Selects the messages that match all of its parts. A part that is None matches every message."""

    tenant: str | None = None
    event_type: str | None = None  # One event type, or a pattern such as `invoice.*`.
    tag: str | None = None

    @classmethod
    def of(cls, row: SelectorColumns) -> "Selector":
        return cls(row.tenant, row.event_type, row.tag)

    @property
    def selects_everything(self) -> bool:
        return self.tenant is None and self.tag is None and self.event_type in (None, "*")

    def checked(self, tx: Transaction) -> "Selector":
        """Return the selector with its parts trimmed, or raise `Invalid`.

        A blank part is refused. It is probably an unset variable, and ignoring it would select far more than was meant.
        """
        parts = {name: value.strip() for name, value in vars(self).items() if value is not None}
        for name, value in parts.items():
            if not value:
                raise Invalid(name, "is blank. To select every value, leave it out.")
        if "event_type" in parts:
            check_pattern(parts["event_type"], "event_type")
        if "tag" in parts:
            parts["tag"] = clean_tag(parts["tag"])
        if "tenant" in parts:
            _check_tenant(tx, clean_name(parts["tenant"], "tenant"))
        return Selector(**parts)

    def __str__(self) -> str:
        parts = (f"{name.replace('_', ' ')} {value}" for name, value in vars(self).items() if value is not None)
        return ", ".join(parts) or "all messages"


def _check_tenant(tx: Transaction, tenant: str) -> None:
    if tenant == SYSTEM_TENANT:
        raise Invalid("tenant", f"{SYSTEM_TENANT} has only alerts, which are never frozen or retracted.")
    if tx.session.get(Tenant, tenant) is None:
        raise Invalid("tenant", f"there is no tenant {quoted(tenant)}. Tenant ids are case-sensitive.")
    refuse_if_being_erased(tx, [tenant])
