"""Sends the mails that are due, as workers do every minute, and test mails. No transaction is open during SMTP."""

import logging
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..access import audit
from ..db.store import Actor, Store
from ..errors import Conflict, NotFound
from ..reports.verdict import QueueState
from ..tenants.registry import find_tenant, refuse_if_being_erased
from . import news, records, suspicion
from .composing import Composer, TemplateFailed
from .content import Content, content_of
from .smtp import INTERACTIVE_TIME_LIMIT, TIME_LIMIT, ServerProblem, Smtp

log = logging.getLogger(__name__)

_LONGEST_ROUND = 55.0  # Seconds. The next round goes on, after it has looked at the overview again.


class Outcome(NamedTuple):
    problems: dict[str, str]  # for each address that did not get the mail, the reason
    is_outage: bool = False


def send_due_mails(
    store: Store,
    registry: Any = None,
    *,
    queue_is_down: bool = False,
    should_stop: Callable[[], bool] = lambda: False,
    time_limit: float = TIME_LIMIT,
) -> None:
    """Run one round. Any number of workers may do so at once."""
    if suspicion.must_wait(store, QueueState.UNUSABLE if queue_is_down else QueueState.USABLE):
        return
    composer, smtp = Composer(store.settings, registry), Smtp(store.settings, time_limit, should_stop)
    ends_at = time.monotonic() + _LONGEST_ROUND
    for tenant in news.tenants_with_mail(store):
        for mail, content in _read_again(store, tenant):
            if should_stop() or time.monotonic() > ends_at:
                return
            with store.write() as tx:
                if not records.claim(tx, mail):
                    continue
            outcome = _send(store, composer, smtp, content, list(mail.tried_at))
            with store.write() as tx:
                records.record(tx, mail, outcome.problems, is_outage=outcome.is_outage)
            if outcome.is_outage:
                return


def _read_again(store: Store, tenant: str) -> list[tuple[news.Mail, Content]]:
    """Return a tenant's due mails as they are now, after the time that earlier tenants' mails took."""
    try:
        with store.read() as tx:
            return [(mail, content_of(tx, tenant, mail.news)) for mail in news.due_mails(tx, [tenant])]
    except NotFound:  # The tenant has just been erased.
        return []


def send_test_mail(store: Store, registry: Any, tenant: str, actor: Actor) -> tuple[list[str], Outcome]:
    """Send a test mail to a tenant's contacts at once, and return their addresses and the outcome."""
    with store.write(actor) as tx:
        refuse_if_being_erased(tx, [tenant])
        if not (addresses := find_tenant(tx, tenant).contact_emails):
            raise Conflict("no_contacts", f"The tenant {tenant} has no contacts to send a mail to.")
        content = content_of(tx, tenant)
        audit.record(tx, "tenant.test_mail", tenant=tenant)
    smtp = Smtp(store.settings, INTERACTIVE_TIME_LIMIT)
    outcome = _send(store, Composer(store.settings, registry), smtp, content, addresses)
    with store.write() as tx:
        records.record_test(tx, tenant, addresses, outcome.problems, is_outage=outcome.is_outage)
    return addresses, outcome


def _send(store: Store, composer: Composer, smtp: Smtp, content: Content, addresses: Sequence[str]) -> Outcome:
    try:
        outcome = Outcome(smtp.send(composer.compose(content, addresses, store.clock()), addresses))
    except (ServerProblem, TemplateFailed) as error:
        outcome = Outcome(dict.fromkeys(addresses, str(error)), is_outage=isinstance(error, ServerProblem))
    fields = {"fields": {"tenant": content.tenant}}
    for problem in dict.fromkeys(outcome.problems.values()):
        log.warning("A mail was not sent. %s", problem, extra=fields)
    if sent := len(addresses) - len(outcome.problems):
        log.info("Sent a mail to %d of %d addresses.", sent, len(addresses), extra=fields)
    return outcome
