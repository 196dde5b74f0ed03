"""Finds the tenant that a posted form concerns, so that erasing the tenant also erases its stored response or draft."""

from ....db.lookup import tenant_of
from ....db.store import Transaction
from ....values.names import is_name
from ...request import Request


def tenant_of_form(tx: Transaction, request: Request) -> str | None:
    if request.visitor and request.visitor.tenant:
        return request.visitor.tenant
    if request.matched_route and request.matched_route.name == "tenant_erase":
        # This form's stored response must survive the erasure. Otherwise, resubmitting the form would erase a new
        # tenant that has the same id.
        return None
    typed = str(request.POST.get("tenant") or request.query("tenant")).strip()
    return tenant_of(tx, (request.matchdict or {}).get("id", "")) or (typed if is_name(typed) else None)
