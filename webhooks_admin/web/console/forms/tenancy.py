"""Whose data a posted form holds, so that its stored answer or draft is erased with that tenant."""

from ....db.lookup import tenant_of
from ....db.store import Transaction
from ....values.names import is_name
from ...request import Request


def tenant_of_form(tx: Transaction, request: Request) -> str | None:
    if request.visitor and request.visitor.tenant:
        return request.visitor.tenant
    if request.matched_route and request.matched_route.name == "tenant_erase":
        return None  # its answer must outlive the tenant, or a resent form would erase the id's next owner
    typed = str(request.POST.get("tenant") or request.query("tenant")).strip()
    return tenant_of(tx, (request.matchdict or {}).get("id", "")) or (typed if is_name(typed) else None)
