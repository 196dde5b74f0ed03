"""Looks up tenants' names for the templates, which show a name wherever they show a tenant's id."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from pyramid.events import BeforeRender

from ....errors import Unavailable
from ....tenants.registry import names_of
from ...request import Request


def add_tenant_names(event: BeforeRender) -> None:
    if isinstance(request := event["request"], Request):
        event["tenant_names"] = TenantNames(request, event.rendering_val)


class TenantNames:
    """The names for one page. The first lookup also reads the tenants of all the page's rows, in the same query."""

    def __init__(self, request: Request, page_values: object) -> None:
        self._request = request
        self._unread = page_values
        self._asked: set[str] = set()
        self._names: dict[str, str | None] = {}

    def label(self, tenant: str) -> str:
        """Return the tenant's name followed by its id, or only the id if it has no name."""
        return f"{name} ({tenant})" if (name := self.name(tenant)) else tenant

    def name(self, tenant: str) -> str | None:
        return self._names[tenant] if self.exists(tenant) else None

    def exists(self, tenant: str) -> bool:
        if tenant not in self._asked and not isinstance(self._request.exception, Unavailable):
            wanted, self._unread = {tenant, *_tenants_in(self._unread)}, None
            self._asked |= wanted
            # The page must still appear if the database is gone, because it may hold a secret that is shown only once.
            with suppress(Unavailable), self._request.store.read() as tx:
                self._names |= names_of(tx, wanted)
        return tenant in self._names


def _tenants_in(value: object, depth: int = 4) -> Iterator[str]:
    """Yield the `tenant` of each row among a page's values, also inside their mappings, lists and pages."""
    if isinstance(tenant := getattr(value, "tenant", None), str):
        yield tenant
    elif depth:
        inner = list(value.values()) if isinstance(value, Mapping) else getattr(value, "items", value)
        for each in inner if isinstance(inner, list | tuple) else ():
            yield from _tenants_in(each, depth - 1)
