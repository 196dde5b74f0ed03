"""One search for any id, an idempotency key, a tenant or part of a URL."""

import re
from dataclasses import dataclass
from typing import Any

from ...errors import NotFound
from ...storage.models import Attempt, Delivery, Endpoint, Message, Redelivery
from ...storage.store import Transaction
from ..endpoints import listing
from ..endpoints.tenants import TenantSummary, find_tenants
from ..lookup import find
from ..paging import Page
from . import history
from .history import Filters

_MODELS: dict[str, Any] = {"ep": Endpoint, "msg": Message, "dlv": Delivery, "att": Attempt, "rdl": Redelivery}
# Anywhere in the text, since ids are pasted with their quotes, their header's name or their whole log line.
_ID = re.compile(rf"({'|'.join(_MODELS)})_[0-9a-f]{{32}}")
_SHOWN = 20


@dataclass(frozen=True)
class Results:
    messages: list[Message]
    tenants: Page[TenantSummary]
    endpoints: Page[Endpoint]


def by_id(
    tx: Transaction, tenant: str | None, text: str
) -> Endpoint | Message | Delivery | Attempt | Redelivery | None:
    if match := _ID.search(text.lower()):
        try:
            return find(tx, _MODELS[match[1]], tenant, match[0])
        except NotFound:
            return None
    return None


def by_text(tx: Transaction, tenant: str | None, text: str) -> Results:
    return Results(
        messages=history.scan(tx, Message, Filters(tenant=tenant, idempotency_key=text), limit=_SHOWN).items,
        tenants=find_tenants(tx, text, limit=_SHOWN) if tenant is None else Page([], None),
        endpoints=listing.find_endpoints(tx, tenant, text, limit=_SHOWN),
    )
