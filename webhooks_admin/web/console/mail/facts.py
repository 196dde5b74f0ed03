"""Gives operators' pages the variable `mail`, through which `tenant_mail.jinja2` and `endpoint_mail.jinja2` read."""

from dataclasses import dataclass

from pyramid.events import BeforeRender

from ....db.models import Endpoint, MailNotice, MailRecipient
from ....db.store import Store
from ....mail import records, suspicion
from ....tenants.registry import find_tenant
from ...request import Request


@dataclass(frozen=True)
class MailFacts:
    store: Store

    def contacts_of(self, tenant: str) -> dict[str, MailRecipient | None]:
        """Return each contact with the record of its latest mail, if it has had one."""
        with self.store.read() as tx:
            tried = records.recipients_of(tx, tenant)
            return {address: tried.get(address) for address in find_tenant(tx, tenant).contact_emails}

    def notices_about(self, endpoint: Endpoint) -> list[MailNotice]:
        with self.store.read() as tx:
            return records.notices_about(tx, endpoint)

    def are_held(self) -> bool:
        with self.store.read() as tx:
            return bool(suspicion.suspicions(tx))


def add_mail_facts(event: BeforeRender) -> None:
    # `smtp_url` can go while the process runs, if the process took it from another.
    if isinstance(request := event["request"], Request) and not request.in_portal and request.store.settings.smtp_url:
        event["mail"] = MailFacts(request.store)
