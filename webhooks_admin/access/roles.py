"""What an operator may do at this moment. For one who uses single sign-on, that depends on the present settings."""

from ..db.models import Operator
from ..db.store import Transaction
from ..settings.admission import Role, role_for


def present_role(tx: Transaction, operator: Operator) -> Role | None:
    """None for somebody whom the settings no longer let in."""
    settings, stored_role = tx.settings, Role.READ_ONLY if operator.read_only else Role.ADMIN
    if operator.oidc_issuer is None:
        return stored_role
    if operator.oidc_issuer != settings.oidc_issuer:
        return None
    if operator.oidc_entries is None:
        return stored_role
    if operator.oidc_entries_presumed:
        # Any one of the entries may be the one that let them in, so each has to be there still.
        is_listed = operator.oidc_entries and set(operator.oidc_entries) <= set(settings.oidc_admins)
        return Role.ADMIN if is_listed else Role.READ_ONLY
    return role_for(operator.oidc_entries, settings.oidc_admins, settings.oidc_viewers)


def is_admin(tx: Transaction, operator_id: str) -> bool:
    """An operator who has been removed is none."""
    operator = tx.session.get(Operator, operator_id)
    return operator is not None and present_role(tx, operator) is Role.ADMIN
