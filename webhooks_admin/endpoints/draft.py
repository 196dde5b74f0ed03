"""A working copy of an endpoint, to which a user's input is applied before anything is stored."""

from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any, Self

from ..db.models import Endpoint
from ..db.vault import EndpointSecrets, Vault


@dataclass(slots=True, repr=False)
class Draft:
    """The columns of an `Endpoint` that creating or editing it can set, with its secrets decrypted.

    A draft is a plain object, so changing it writes nothing to the database. It is also much cheaper to make than an
    ORM object, which matters when an import checks many thousands of endpoints.
    """

    tenant: str
    secrets: EndpointSecrets = field(default_factory=lambda: EndpointSecrets(key=b""))
    kind: str = ""  # It is empty until the fields of a new endpoint have been applied.
    url: str = ""
    uid: str | None = None
    description: str = ""
    event_types: list[str] = field(default_factory=list)
    header_names: list[str] = field(default_factory=list)
    signing: str = "standard"
    key_id: str | None = None
    signature_header: str | None = None
    grace_ends_at: datetime | None = None
    rate_limit_per_minute: int | None = None
    ordered: bool = False
    filter: str | None = None
    template: str | None = None
    timeout: float | None = None
    accepted_statuses: tuple[int, ...] = ()
    tls: dict[str, str | None] | None = None
    oauth: dict[str, str | None] | None = None
    disabled_reason: str | None = None

    @classmethod
    def of(cls, endpoint: Endpoint, vault: Vault) -> Self:
        """Return a draft that has the values of a stored endpoint."""
        columns = {name: getattr(endpoint, name) for name in _COLUMNS}
        return cls(secrets=vault.unseal(endpoint.id, endpoint.sealed), **columns)

    def column_values(self, endpoint_id: str, vault: Vault) -> dict[str, Any]:
        """Return the values to store, by column name. The secrets are encrypted into the `sealed` column."""
        return {name: getattr(self, name) for name in _COLUMNS} | {"sealed": vault.seal(endpoint_id, self.secrets)}


_COLUMNS = [each.name for each in fields(Draft) if each.name != "secrets"]
