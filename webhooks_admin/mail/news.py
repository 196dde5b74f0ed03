"""Works out what tenants' contacts have not been told yet, and which mails are due. Nothing here writes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

from sqlalchemy import ColumnElement, and_, func, literal, or_, select, union

from ..db.models import IN_TROUBLE, Endpoint, Erasure, MailNotice, MailRecipient, QueuedDelivery, Rollup, Tenant
from ..db.sql import Keys
from ..db.store import Store, Transaction
from ..protocol.outcomes import SENDING_SIDE_ERRORS
from ..values.statuses import DisabledReason, EndpointKind
from . import pacing, suspicion

# An endpoint that was disabled or last failed longer ago is not news, as when a tenant is first given contacts.
_OLDEST = timedelta(days=7)
_TENANTS_PER_PAGE = 100
_TENANTS, _IDS = Keys("tenants"), Keys("ids")


class Change(StrEnum):
    """What a mail can say about an endpoint, most serious first."""

    DISABLED = "disabled"
    FAILING = "failing"
    RECOVERED = "recovered"


class News(NamedTuple):
    endpoint_id: str
    change: Change
    since: datetime


class Mail(NamedTuple):
    """A mail that is due. `tried_at` holds its addresses, each with its `MailRecipient.tried_at` as it was read."""

    tenant: str
    tried_at: Mapping[str, datetime | None]
    news: Sequence[News]


class _State(NamedTuple):
    """What an endpoint's row says, which becomes `News` for a contact who was last told something else."""

    tenant: str
    endpoint_id: str
    kind: str
    disabled_at: datetime | None
    failing_since: datetime | None


class _Told(NamedTuple):
    change: str
    since: datetime
    told_at: datetime


class _Attempts(NamedTuple):
    last_success: datetime | None
    last_failure: datetime | None
    are_waiting: bool


def tenants_with_mail(store: Store) -> Iterator[str]:
    """Yield the tenants for which a mail is due. No transaction is open while the caller has its turn."""
    with store.read() as tx:
        in_trouble = select(Endpoint.tenant).where(IN_TROUBLE, _is_bad(tx))
        told = select(MailNotice.tenant).join(Endpoint, Endpoint.id == MailNotice.endpoint_id)
        query = union(in_trouble, told.where(MailNotice.change != Change.RECOVERED, _is_well()))
        tenants = sorted(tx.execute(query).scalars())
    for start in range(0, len(tenants), _TENANTS_PER_PAGE):
        with store.read() as tx:
            mails = due_mails(tx, tenants[start : start + _TENANTS_PER_PAGE])
        yield from dict.fromkeys(mail.tenant for mail in mails)


def due_mails(tx: Transaction, tenants: Sequence[str]) -> list[Mail]:
    """Return the mails that may go to these tenants now. Contacts of a tenant who have the same news share a mail."""
    # The recipients are read before the notices. If another worker records a mail in between, `tried_at` is then out
    # of date, and the claim fails.
    contacts = _contacts_who_may_be_tried(tx, tenants)
    keys = _TENANTS.of(contacts)
    notices = select(MailNotice.endpoint_id, MailNotice.address, *(getattr(MailNotice, name) for name in _Told._fields))
    told = {row[:2]: _Told(*row[2:]) for row in tx.execute(notices.where(_TENANTS.contains(MailNotice.tenant)), keys)}
    untold: dict[tuple[str, str], list[tuple[_State, _Told | None]]] = defaultdict(list)
    for state in _states(tx, keys):
        for address in contacts[state.tenant]:
            if _differs(state, last := told.get((state.endpoint_id, address))):
                untold[state.tenant, address].append((state, last))

    attempts = _attempts(tx, {state.endpoint_id for pairs in untold.values() for state, _ in pairs})
    trusted_since = max(filter(None, (tx.now - _OLDEST, suspicion.settled_at(tx))))
    shared: dict[tuple[str, tuple[News, ...], str], dict[str, datetime | None]] = defaultdict(dict)
    for (tenant, address), pairs in untold.items():
        found = (_news(tx, state, last, attempts[state.endpoint_id], trusted_since) for state, last in pairs)
        news, recipient = tuple(filter(None, found)), contacts[tenant][address]
        if news and _is_time(tx, recipient, news):
            # An address that has failed gets a mail of its own, since some servers refuse a whole mail for its sake.
            alone = address if recipient and recipient.failures else ""
            shared[tenant, news, alone][address] = recipient.tried_at if recipient else None
    return [Mail(tenant, tried_at, news) for (tenant, news, _), tried_at in shared.items()]


def _contacts_who_may_be_tried(tx: Transaction, tenants: Sequence[str]) -> dict[str, dict[str, MailRecipient | None]]:
    keys = _TENANTS.of(tenants)
    rows = tx.session.scalars(select(MailRecipient).where(_TENANTS.contains(MailRecipient.tenant)), keys)
    recipients = {(row.tenant, row.address): row for row in rows}
    living = select(Tenant.id, Tenant.contact_emails).outerjoin(Erasure).where(Erasure.id.is_(None))
    contacts: dict[str, dict[str, MailRecipient | None]] = defaultdict(dict)
    for tenant, addresses in tx.execute(living.where(_TENANTS.contains(Tenant.id)), keys):
        for address in addresses:
            if not (recipient := recipients.get((tenant, address))) or pacing.may_be_tried(recipient, tx.now):
                contacts[tenant][address] = recipient
    return contacts


def _is_bad(tx: Transaction) -> ColumnElement[bool]:
    """Select endpoints that customers should hear of. Whoever paused or disabled an endpoint by hand knows already."""
    disabled = and_(Endpoint.disabled_reason != DisabledReason.MANUAL, Endpoint.disabled_at > tx.now - _OLDEST)
    not_stopped = and_(Endpoint.disabled_at.is_(None), Endpoint.paused_at.is_(None))
    failing = and_(not_stopped, Endpoint.failing_since <= tx.now - tx.settings.mail_after)
    return and_(Endpoint.deleted_at.is_(None), or_(disabled, failing))


def _is_well() -> ColumnElement[bool]:
    return func.coalesce(Endpoint.deleted_at, Endpoint.disabled_at, Endpoint.failing_since).is_(None)


def _states(tx: Transaction, tenant_keys: Mapping[str, str]) -> list[_State]:
    told_of = select(MailNotice.endpoint_id).where(_TENANTS.contains(MailNotice.tenant))
    worth_a_look = or_(_is_bad(tx), and_(_is_well(), Endpoint.id.in_(told_of)))
    query = select(Endpoint.tenant, Endpoint.id, Endpoint.kind, Endpoint.disabled_at, Endpoint.failing_since)
    own = query.where(_TENANTS.contains(Endpoint.tenant), worth_a_look)
    return tx.read(own.order_by(Endpoint.tenant, Endpoint.id), _State, tenant_keys)


def _differs(state: _State, last: _Told | None) -> bool:
    if state.disabled_at:
        return not last or (last.change, last.since) != (Change.DISABLED, state.disabled_at)
    if state.failing_since:
        return not last or last.change != Change.FAILING
    return last is not None and last.change != Change.RECOVERED


def _news(
    tx: Transaction, state: _State, last: _Told | None, attempts: _Attempts, trusted_since: datetime
) -> News | None:
    """Return the news about an endpoint whose state differs from the last notice, if its attempts bear it out."""
    if state.disabled_at:
        return News(state.endpoint_id, Change.DISABLED, state.disabled_at)
    if state.failing_since:
        floors = [trusted_since]
        if last and last.change == Change.DISABLED:  # Enabling an endpoint leaves it failing until its next attempt.
            floors.append(last.told_at)
        # If nothing has been tried lately, as with no worker, the receiver may be well again.
        # A pull endpoint's attempts are up to its consumer.
        if attempts.are_waiting and state.kind == EndpointKind.PUSH:
            floors.append(tx.now - max(tx.settings.mail_after, suspicion.SETTLING))
        confirmed = attempts.last_failure and attempts.last_failure > max(floors)
        return News(state.endpoint_id, Change.FAILING, state.failing_since) if confirmed else None
    # An endpoint that a test's 410 disabled was never failing, so that enabling it proves nothing.
    if last and attempts.last_success and (last.change == Change.FAILING or attempts.last_success > last.since):
        return News(state.endpoint_id, Change.RECOVERED, attempts.last_success)
    return None


def _attempts(tx: Transaction, endpoint_ids: set[str]) -> dict[str, _Attempts]:
    own = select(Rollup.last_at).where(Rollup.endpoint_id == _IDS["key"]).correlate(_IDS.table)
    latest = own.order_by(Rollup.hour.desc(), Rollup.last_at.desc()).limit(1)
    queued = QueuedDelivery.endpoint_id == _IDS.like(QueuedDelivery.endpoint_id)
    query = _IDS.select(
        _IDS["key"],
        latest.where(Rollup.error_code == "").scalar_subquery(),
        latest.where(Rollup.error_code.not_in(["", *SENDING_SIDE_ERRORS])).scalar_subquery(),
        select(literal(1)).where(queued, QueuedDelivery.claim_expires_at.is_(None)).correlate(_IDS.table).exists(),
    )
    return {endpoint_id: _Attempts(*facts) for endpoint_id, *facts in tx.execute(query, _IDS.of(endpoint_ids))}


def _is_time(tx: Transaction, recipient: MailRecipient | None, news: Sequence[News]) -> bool:
    if recipient is None or pacing.has_waited(recipient, tx.now, tx.settings.mail_after):
        return True
    return any(each.change is Change.DISABLED for each in news) and pacing.may_hurry(recipient, tx.now)
