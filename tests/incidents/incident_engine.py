"""The test engine, with the calls that an operator makes in an incident."""

from tests.support.engine import Engine
from webhooks_admin.incidents import freezes, retractions
from webhooks_admin.incidents.selector import Selector
from webhooks_admin.publishing import publisher
from webhooks_admin.values.times import EPOCH


class IncidentEngine(Engine):
    def emit(self, event_type="invoice.paid", tenant="acme", count=1, **fields):
        """Publish messages, and return the ids of their deliveries."""
        with self.store.write() as tx:
            batch = [publisher.NewMessage(tenant, event_type, b"{}", **fields)] * count
            published = [each.id for message in publisher.publish_batch(tx, batch) for each in message.deliveries]
        self.clock.advance(0.01)
        return published

    def freeze(self, **selector):
        with self.store.write() as tx:
            return freezes.freeze(tx, Selector(**selector)).id

    def lift(self, freeze_id):
        with self.store.write() as tx:
            freezes.lift(tx, freeze_id)

    def retract(self, since=EPOCH, until=None, **selector):
        with self.store.write() as tx:
            return retractions.retract(tx, Selector(**selector), since, until).id

    def undo(self, retraction_id):
        with self.store.write() as tx:
            retractions.undo(tx, retraction_id)

    def counts(self, retraction_id, *names):
        with self.store.read() as tx:
            row = retractions.find_retraction(tx, retraction_id)
        return tuple(getattr(row, name) for name in names or ("status", "messages", "cancelled", "already_sent"))
