"""Claims addresses for a mail, and records and lists what became of it.

Every change is made under a lock on the tenant's row, which an erasure takes too.
"""

from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta

from sqlalchemy import select

from ..db.models import Endpoint, MailNotice, MailRecipient, Tenant
from ..db.sql import upsert
from ..db.store import Transaction
from ..errors import NotFound
from ..tenants.registry import being_erased, find_tenant
from ..values.times import to_micros
from . import pacing
from .news import Mail, News

CLAIM_LIFETIME = timedelta(minutes=5)  # A mail whose worker crashed is sent again after this long.


def claim(tx: Transaction, mail: Mail) -> bool:
    """Take the right to send this mail. Return False if anybody has tried one of its addresses since it was read."""
    if not _lock(tx, mail.tenant):
        return False
    tried_at = {address: row.tried_at for address, row in recipients_of(tx, mail.tenant).items()}
    if any(tried_at.get(address) != seen for address, seen in mail.tried_at.items()):
        return False
    for recipient in _recipients(tx, mail.tenant, mail.tried_at):
        recipient.tried_at, recipient.claimed_until = tx.now, tx.now + CLAIM_LIFETIME
    return True


def record(tx: Transaction, mail: Mail, problems: Mapping[str, str], *, is_outage: bool = False) -> None:
    """End the claim on a mail, which reached every address that is not in `problems`.

    An outage of the mail server is not held against the addresses, so they are tried again in the next round.
    """
    if not _lock(tx, mail.tenant):
        return
    for address, recipient in recipients_of(tx, mail.tenant).items():
        if address in mail.tried_at:
            recipient.claimed_until = None
            _note_try(tx, recipient, problems.get(address), is_outage)
            if address not in problems:
                _note_mail(tx, recipient, mail.news)


def record_test(
    tx: Transaction, tenant: str, addresses: Collection[str], problems: Mapping[str, str], *, is_outage: bool = False
) -> None:
    """Record a test mail. An address that takes it no longer waits because of earlier refusals."""
    if _lock(tx, tenant):
        for recipient in _recipients(tx, tenant, addresses):
            _note_try(tx, recipient, problems.get(recipient.address), is_outage)


def recipients_of(tx: Transaction, tenant: str) -> dict[str, MailRecipient]:
    """Return the tenant's addresses that have been tried, whether or not they are still its contacts."""
    return {row.address: row for row in tx.session.scalars(select(MailRecipient).filter_by(tenant=tenant))}


def notices_about(tx: Transaction, endpoint: Endpoint) -> list[MailNotice]:
    """Return the last thing that each address was told about the endpoint, newest first."""
    own = select(MailNotice).filter_by(tenant=endpoint.tenant, endpoint_id=endpoint.id)
    return list(tx.session.scalars(own.order_by(MailNotice.told_at.desc(), MailNotice.address)))


def latest_problems(tx: Transaction, limit: int) -> list[MailRecipient]:
    """Return the contacts whose latest mail failed, among the `limit` addresses that failed most recently."""
    failed = select(MailRecipient, Tenant.contact_emails).join(Tenant, Tenant.id == MailRecipient.tenant)
    query = failed.where(MailRecipient.problem.is_not(None)).order_by(MailRecipient.tried_at.desc()).limit(limit)
    return [recipient for recipient, contacts in tx.session.execute(query) if recipient.address in contacts]


def _lock(tx: Transaction, tenant: str) -> bool:
    """Lock the tenant's row, and return whether the tenant exists and is not being erased."""
    try:
        find_tenant(tx, tenant, lock=True)
    except NotFound:
        return False
    return not being_erased(tx, [tenant])


def _recipients(tx: Transaction, tenant: str, addresses: Collection[str]) -> list[MailRecipient]:
    """Return the rows of these addresses, after adding any that are missing."""
    stored = recipients_of(tx, tenant)
    blank = {"tenant": tenant, "tried_at": tx.now, "failures": 0, "mailed_at": (), "hurried_at": ()}
    recipients = [stored.get(address) or MailRecipient(address=address, **blank) for address in addresses]
    tx.session.add_all(recipients)
    return recipients


def _note_try(tx: Transaction, recipient: MailRecipient, problem: str | None, is_outage: bool) -> None:
    recipient.tried_at, recipient.problem = tx.now, problem
    if not is_outage:
        recipient.failures = recipient.failures + 1 if problem else 0


def _note_mail(tx: Transaction, recipient: MailRecipient, news: Sequence[News]) -> None:
    if not pacing.has_waited(recipient, tx.now, tx.settings.mail_after):
        recipient.hurried_at = (*pacing.of_the_last_day(recipient.hurried_at, tx.now), to_micros(tx.now))
    recipient.mailed_at = (*pacing.of_the_last_day(recipient.mailed_at, tx.now), to_micros(tx.now))
    insert = upsert(tx.dialect, MailNotice)
    replacing = insert.on_conflict_do_update(
        index_elements=list(MailNotice.__table__.primary_key),
        set_={name: insert.excluded[name] for name in ("change", "since", "told_at")},
    )
    who = {"tenant": recipient.tenant, "address": recipient.address, "told_at": tx.now}
    tx.execute(replacing, [each._asdict() | who for each in news])
