"""An engine whose test also plays the worker's round of mail."""

from datetime import timedelta

from tests.support.engine import OK, Engine, reply
from webhooks_admin.installation import workers
from webhooks_admin.mail.rounds import send_due_mails
from webhooks_admin.plans.editing import update_tenant

OPS, BOSS = "ops@acme.example", "boss@acme.example"
DOWN, GONE = reply(503), reply(410)
# Each message gets one attempt and disables nothing, so an endpoint is in the state that the test's last answer gave.
ONE_ATTEMPT = {"max_attempts": 1, "disable_after": 0, "breaker_after": 0}


class MailEngine(Engine):
    def __init__(self, store, server):
        super().__init__(store)
        self.server, self.registry = server, None

    def set_contacts(self, *addresses, tenant="acme", **fields):
        with self.store.write() as tx:
            update_tenant(tx, tenant, contact_emails=addresses, **fields)

    def add_customer(self, tenant="acme", **fields):
        """Add an endpoint, and give its tenant one contact."""
        self.set_contacts(f"ops@{tenant}.example", tenant=tenant)
        return self.add_endpoint(tenant, **{"url": f"https://hooks.{tenant}.example/in", **fields})

    def answer(self, outcome=OK, tenant="acme"):
        """Publish a message, which each of the tenant's endpoints answers in this way."""
        self.publish_many(1, tenant)
        self.run(outcome)

    def beat(self):
        with self.store.write() as tx:
            workers.beat(tx, "worker", 0)

    def round(self, minutes=0, **options):
        """Let time pass, run one round, and return the mails that the server got."""
        self.clock.now += timedelta(minutes=minutes)
        self.beat()
        send_due_mails(self.store, self.registry, **options)
        return self.server.take()

    def subjects(self, minutes=0):
        return [mail.subject for mail in self.round(minutes)]
