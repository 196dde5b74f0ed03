"""Works out an operator's current role. For a single sign-on operator, the role depends on the current settings."""

from ..db.models import Operator
from ..db.store import Transaction
from ..settings.admission import Role, role_for


def stored_role(operator: Operator) -> Role:
    return Role.SUPPORT if operator.support else Role.READ_ONLY if operator.read_only else Role.ADMIN


def columns_for(role: Role) -> dict[str, bool]:
    """Return the values of the operator's columns that store this role."""
    return {"read_only": role is not Role.ADMIN, "support": role is Role.SUPPORT}


def present_role(tx: Transaction, operator: Operator) -> Role | None:
    """Return the operator's current role, or None if the single sign-on settings do not admit the operator."""
    settings = tx.settings
    if operator.oidc_issuer is None:
        return stored_role(operator)
    if operator.oidc_issuer != settings.oidc_issuer:
        return None
    if operator.oidc_entries is None:
        return stored_role(operator)
    if operator.oidc_entries_presumed:
        # It is unknown which of the presumed entries admitted the operator, so all of them must still be listed.
        is_listed = operator.oidc_entries and set(operator.oidc_entries) <= set(settings.oidc_admins)
        return Role.ADMIN if is_listed else Role.READ_ONLY
    return role_for(operator.oidc_entries, settings.oidc_admins, settings.oidc_viewers, settings.oidc_support)


def is_admin(tx: Transaction, operator_id: str) -> bool:
    """Return whether the operator exists and is currently an admin."""
    operator = tx.session.get(Operator, operator_id)
    return operator is not None and present_role(tx, operator) is Role.ADMIN
