import pytest

from tests.support.publishing import publish_message
from webhooks_admin.installation import workers
from webhooks_admin.publishing.publisher import NewMessage


@pytest.fixture
def emit(site, engine):
    """Provide a function that publishes a message for acme or globex, each of which has one endpoint."""
    for tenant in ("acme", "globex"):
        engine.add_endpoint(tenant)
    site.do(workers.beat, "worker", 0)

    def publish(tenant="acme", event_type="invoice.paid", payload=b"{}", **fields):
        message = site.do(publish_message, NewMessage(tenant, event_type, payload, **fields))
        engine.clock.advance(0.01)
        return message

    return publish
