"""Operators whom an OpenID provider vouches for. Each is known by its issuer and subject; the name is only a label."""

import re
from datetime import timedelta

from sqlalchemy import select

from ..db.models import Operator
from ..db.sql import upsert
from ..db.store import Actor, Store, Transaction
from ..errors import Refused, quoted
from ..settings.admission import GROUP, Person, Role, entries_for_address, role_for
from ..values.ids import new_id
from . import audit, operators, roles, sessions
from .api_keys import hash_token
from .withdrawal import KeyChoice

# Short, since only a login asks the provider again.
LIFETIME = timedelta(hours=12)

_PROVIDER = Actor("system", "single sign-on")
_NAME_SUFFIX = re.compile(r"\+[0-9a-f]{8}$")  # as `_names` adds it


class NotAdmitted(Refused):
    code = "not_admitted"

    def __init__(self, person: Person) -> None:
        who = quoted(person.address or person.username or person.subject)
        cause = f"The account {who} is not among those who may use this console."
        hint = "An admin can add it, or its group, to oidc_admins or oidc_viewers."
        if person.unvouched_by_google:
            cause += " It is a personal Google account under an address outside Gmail, which Google does not vouch for."
            hint = "Use the account of your organisation's Google Workspace, or a Gmail account."
        elif not person.verified:
            cause += " The provider has not verified an address for it, so none counts."
        super().__init__(cause, hint=hint)


def log_in(store: Store, person: Person) -> tuple[Operator, str]:
    """The operator, with the role that the settings give now, and the token of a new session."""
    role = role_for(person.entries, store.settings.oidc_admins, store.settings.oidc_viewers)
    with store.write(_PROVIDER) as tx:
        operator = _known(tx, person)
        if role:
            operator = operator or _add(tx, person, read_only=role is not Role.ADMIN)
            _update(tx, operator, person, read_only=role is not Role.ADMIN)
            return operator, sessions.start(tx, operator, LIFETIME)
        if operator:
            operators.remove_operator(tx, operator.name, KeyChoice.RESTRICT)
    raise NotAdmitted(person)


def apply_settings(store: Store) -> None:
    """Records the roles that the settings give, for a web process that starts with single sign-on.

    Requests are judged by the settings anyway. Recording puts the change into the audit log, and keeps a former
    admin's links ended and their keys restricted even if the settings change back. A process without single sign-on
    records nothing, so that one which was started without its settings by mistake does no lasting harm.
    """
    with store.write(_PROVIDER) as tx:
        from_providers = select(Operator).where(Operator.oidc_issuer.is_not(None)).order_by(Operator.id)
        for operator in tx.session.scalars(from_providers.with_for_update()).all():
            if operator.oidc_entries is None and not operator.read_only:
                _presume_entries(tx, operator)
            read_only = roles.present_role(tx, operator) is not Role.ADMIN
            operators.give_role(tx, operator, read_only=read_only, keys=KeyChoice.RESTRICT)


def _presume_entries(tx: Transaction, operator: Operator) -> None:
    """For an admin whose claims release 0.2 did not store: the entries of `oidc_admins` that can have let them in.

    A name without a suffix is a verified address, so if that is listed, it is all that matters. Otherwise any listed
    group may be theirs.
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


def _add(tx: Transaction, person: Person, *, read_only: bool) -> Operator:
    row = {"password_hash": "", "read_only": read_only, "created_at": tx.now, "oidc_entries": person.entries}
    row |= {"id": new_id("op", tx.now), "oidc_issuer": tx.settings.oidc_issuer, "oidc_subject": person.subject}
    for name in _names(tx, person):
        # The name may be another operator's, or the same person may be logging in from a second tab.
        insert = upsert(tx.dialect, Operator).values(name=name, **row).on_conflict_do_nothing()
        added = tx.execute(insert.returning(Operator.id)).first()
        if operator := _known(tx, person):
            if added:
                audit.record(tx, "operator.created", operators.with_role(operator))
            return operator
    raise Refused(f"There is another operator {quoted(name)} already.")


def _update(tx: Transaction, operator: Operator, person: Person, *, read_only: bool) -> None:
    names = _names(tx, person)
    if operator.name not in names and (free := [name for name in names if not operators.operator_named(tx, name)]):
        audit.record(tx, "operator.renamed", f"{operator.name} is {free[0]}")
        operator.name = free[0]
    operator.oidc_entries, operator.oidc_entries_presumed = person.entries, False
    operators.give_role(tx, operator, read_only=read_only, keys=KeyChoice.RESTRICT)


def _names(tx: Transaction, person: Person) -> list[str]:
    """In order of preference. Only a verified address stands bare, so that nobody can pass for another in the log."""
    label = re.sub(r"[^a-z0-9_.@+-]", "-", (person.address or person.username or person.subject).lower())[:100]
    own = f"{label}+{hash_token(f'{tx.settings.oidc_issuer} {person.subject}')[:8]}"
    return [label, own] if person.verified and person.address.isascii() and label == person.address.lower() else [own]
