"""Holds mails back while the failures may be this service's own, so that no customer is blamed for them."""

from datetime import datetime, timedelta

from sqlalchemy import select, update

from ..db.models import EVERY_ENDPOINT, Installation
from ..db.store import Store, Transaction
from ..reports import charts
from ..reports.correlated_failures import MIN_TENANTS_OR_HOSTS
from ..reports.situation import JUST_NOW, Situation, read_situation
from ..reports.verdict import Finding, QueueState, service_problems

# After failures with a common cause, such as broken DNS, endpoints get this long to show that they work again.
SETTLING = timedelta(minutes=5)


def suspicions(tx: Transaction, queue: QueueState = QueueState.USABLE) -> list[Finding]:
    """Return the overview's findings that point at this service."""
    situation = read_situation(tx, charts.DAY)
    found = service_problems(situation.facts(queue))
    if Finding.CORRELATED_FAILURES in found and _is_their_own_outage(tx, situation):
        found.remove(Finding.CORRELATED_FAILURES)
    return found


def _is_their_own_outage(tx: Transaction, situation: Situation) -> bool:
    """Return whether the correlated failures are those of a few tenants with many hosts, while other deliveries arrive.

    Without this exception, one tenant with hundreds of dead hosts would stop every tenant's mails for good.
    """
    group, success = situation.failure_group, charts.last_success(tx, EVERY_ENDPOINT)
    return bool(group and group.tenants < MIN_TENANTS_OR_HOSTS and success and tx.now - success < JUST_NOW)


def must_wait(store: Store, queue: QueueState) -> bool:
    """Return whether mails must wait now, and remember the time if the reason is a common cause."""
    with store.read() as tx:
        found, settled = suspicions(tx, queue), settled_at(tx)
    if Finding.CORRELATED_FAILURES in found:
        with store.write() as tx:
            tx.execute(update(Installation).values(common_cause_seen_at=tx.now))
    return bool(found or (settled and tx.now < settled))


def settled_at(tx: Transaction) -> datetime | None:
    """Return the time before which a failed attempt may have been this service's fault, or None."""
    seen_at = tx.execute(select(Installation.common_cause_seen_at)).scalar()
    return seen_at and seen_at + SETTLING
