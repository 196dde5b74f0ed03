"""Creates and updates the operators who log in through an OpenID Connect provider (single sign-on).

Such an operator is identified by the provider's issuer and subject. The operator's name is only for display.
"""

import re
from datetime import timedelta

from sqlalchemy import select

from ..db.models import Operator
from ..db.sql import upsert
from ..db.store import Actor, Store, Transaction
from ..errors import Refused, quoted
from ..settings import Settings
from ..settings.admission import GROUP, Person, Role, entries_for_address, has_groups, role_for
from ..values.ids import new_id
from . import audit, login_records, operators, roles, sessions
from .api_keys import hash_token
from .withdrawal import KeyChoice

# The session is short, because the provider is asked about the person only when they log in.
LIFETIME = timedelta(hours=12)

_PROVIDER = Actor("system", "single sign-on")
_NAME_SUFFIX = re.compile(r"\+[0-9a-f]{8}$")  # matches the suffix that `_names` adds


class NotAdmitted(Refused):
    code = "not_admitted"

    def __init__(self, person: Person, settings: Settings) -> None:
        who = quoted(person.address or person.username or person.subject)
        cause = f"The account {who} is not among those who may use this console."
        hint = "An admin can add it, or its group, to oidc_admins, oidc_viewers or oidc_support."
        if person.unvouched_by_google:
            cause += " It is a personal Google account under an address outside Gmail, which Google does not vouch for."
            hint = "Use the account of your organisation's Google Workspace, or a Gmail account."
        elif not person.verified:
            cause += " The provider has not verified an address for it, so none counts."
            hint = (
                "An admin can add its group to oidc_admins, oidc_viewers or oidc_support as group:NAME, "
                "or have the provider report email_verified as true."
            )
        if not person.has_groups_claim and has_groups(settings.oidc_admitted):
            hint += (
                f" The provider sent no claim {quoted(settings.oidc_groups_claim)}. "
                "If the account has groups, check oidc_groups_claim and oidc_scopes."
            )
        super().__init__(cause, hint=hint)


class RoleUnknown(Refused):
    code = "role_unknown"

    def __init__(self, person: Person) -> None:
        cause = "The provider's userinfo endpoint failed, and the ID token alone does not settle your role."
        hint = "Try again later. The server's log has the reason."
        if person.has_too_many_groups:
            cause = "The account is in too many groups for the provider to list them. Entra lists at most 200."
            hint = (
                "An admin can have the provider send only the groups that are assigned to this application, "
                "or use application roles with oidc_groups_claim = roles."
            )
        super().__init__(cause, hint=hint)


def log_in(store: Store, person: Person, address: str = "") -> tuple[Operator, str]:
    """Log in a person whom the provider has authenticated, and return their operator row and a new session token.

    The role comes from the current settings. If they do not list the person, this function removes any operator row
    that the person has and raises `NotAdmitted`. Nobody is removed, demoted or shown more for a claim that the provider
    failed to send: that raises `RoleUnknown` and changes nothing. `address` is the client's IP address.
    """
    with store.write(_PROVIDER) as tx:
        operator, role = _known(tx, person), _role_for(tx.settings, person.entries)
        refusal: Refused
        if _is_in_doubt(tx.settings, person, role, operator):
            refusal = RoleUnknown(person)
        elif role:
            operator = operator or _add(tx, person, role)
            _update(tx, operator, person, role)
            login_records.record_login(tx, operator, address)
            return operator, sessions.start(tx, operator, LIFETIME)
        else:
            refusal = NotAdmitted(person, tx.settings)
            if operator:
                operators.remove_operator(tx, operator.name, KeyChoice.RESTRICT)
        login_records.record_refusal(tx, operator.name if operator else _names(tx, person)[-1], refusal, address)
    raise refusal


def _role_for(settings: Settings, entries: list[str]) -> Role | None:
    return role_for(entries, settings.oidc_admins, settings.oidc_viewers, settings.oidc_support)


def _is_in_doubt(settings: Settings, person: Person, role: Role | None, operator: Operator | None) -> bool:
    """Return whether a claim that the provider left out could admit the person, keep their role or hide payloads."""
    possible = {
        _role_for(settings, [*person.entries, entry])
        for entry in settings.oidc_admitted
        if person.may_also_match([entry])
    }
    if role is None:
        return bool(possible)
    if role is Role.READ_ONLY and Role.SUPPORT in possible:
        return True
    return operator is not None and roles.stored_role(operator) in possible - {role}


def apply_settings(store: Store) -> None:
    """Store the role that the current settings give each single sign-on operator.

    A web process calls this at start if single sign-on is configured. Requests are authorised from the settings in any
    case. Storing a demotion adds it to the audit log, and keeps the former admin's links ended and keys restricted even
    if the settings are changed back. A process without single sign-on does not call this, so starting a process without
    those settings by mistake does no lasting harm.
    """
    with store.write(_PROVIDER) as tx:
        from_providers = select(Operator).where(Operator.oidc_issuer.is_not(None)).order_by(Operator.id)
        for operator in tx.session.scalars(from_providers.with_for_update()).all():
            if operator.oidc_entries is None and not operator.read_only:
                _presume_entries(tx, operator)
            without_access = Role.SUPPORT if operator.support else Role.READ_ONLY
            role = roles.present_role(tx, operator) or without_access
            operators.give_role(tx, operator, role, keys=KeyChoice.RESTRICT)


def _presume_entries(tx: Transaction, operator: Operator) -> None:
    """Infer which entries of `oidc_admins` admitted an admin whose last login was under release 0.2.

    That release did not store the provider's claims. An operator's name without a suffix is a verified email address,
    so if `oidc_admins` lists that address, the address decides. Otherwise the admin may belong to any listed group, so
    all of the listed groups are stored and marked as presumed.
    """
    admins, address = tx.settings.oidc_admins, _NAME_SUFFIX.sub("", operator.name)
    by_address = [entry for entry in entries_for_address(address) if entry in admins]
    if by_address and address == operator.name:
        operator.oidc_entries = entries_for_address(address)
    else:
        operator.oidc_entries = by_address + [entry for entry in admins if entry.startswith(GROUP)]
        operator.oidc_entries_presumed = True


def _known(tx: Transaction, person: Person) -> Operator | None:
    same = (Operator.oidc_issuer == tx.settings.oidc_issuer, Operator.oidc_subject == person.subject)
    return tx.session.scalar(select(Operator).where(*same).with_for_update())


def _add(tx: Transaction, person: Person, role: Role) -> Operator:
    row = {"password_hash": "", "created_at": tx.now, "oidc_entries": person.entries, **roles.columns_for(role)}
    row |= {"id": new_id("op", tx.now), "oidc_issuer": tx.settings.oidc_issuer, "oidc_subject": person.subject}
    for name in _names(tx, person):
        # The insert does nothing if another operator has the name, or if this person has just logged in from a second
        # tab.
        insert = upsert(tx.dialect, Operator).values(name=name, **row).on_conflict_do_nothing()
        added = tx.execute(insert.returning(Operator.id)).first()
        if operator := _known(tx, person):
            if added:
                audit.record(tx, "operator.created", operators.with_role(operator))
            return operator
    raise Refused(f"There is another operator {quoted(name)} already.")


def _update(tx: Transaction, operator: Operator, person: Person, role: Role) -> None:
    names = [operator.name] if person.lacks_userinfo else _names(tx, person)
    if operator.name not in names and (free := [name for name in names if not operators.operator_named(tx, name)]):
        audit.record(tx, "operator.renamed", f"{operator.name} is {free[0]}")
        operator.name = free[0]
    operator.oidc_entries, operator.oidc_entries_presumed = person.entries, False
    operators.give_role(tx, operator, role, keys=KeyChoice.RESTRICT)


def _names(tx: Transaction, person: Person) -> list[str]:
    """Return the possible operator names for this person, best first.

    Only a verified email address is used unchanged. Any other name gets a suffix that is unique to the account, so that
    nobody can appear as somebody else in the audit log.
    """
    label = re.sub(r"[^a-z0-9_.@+-]", "-", (person.address or person.username or person.subject).lower())[:100]
    own = f"{label}+{hash_token(f'{tx.settings.oidc_issuer} {person.subject}')[:8]}"
    return [label, own] if person.verified and person.address.isascii() and label == person.address.lower() else [own]
