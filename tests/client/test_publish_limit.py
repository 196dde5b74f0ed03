"""The client and the outbox's relay against the service's real publish limit."""

from types import SimpleNamespace

import pytest

from tests.client.service import payloads
from webhooks_admin_client import ApiError, NewMessage, clients
from webhooks_admin_client.outbox import relay

PAID = "invoice.paid"


def test_the_client_waits_as_long_as_it_is_told(service, client, wire, tenant, monkeypatch):
    waits = []

    def sleep(seconds):
        waits.append(seconds)
        service.store.clock.advance(seconds)

    monkeypatch.setattr(clients, "time", SimpleNamespace(sleep=sleep))
    assert client.update_tenant(tenant, name="Acme", publish_limit_per_minute=2).publish_limit_per_minute == 2
    for number in range(4):
        client.publish(tenant, PAID, number)
    assert (waits, payloads(client, tenant)) == ([30, 30], [0, 1, 2, 3])

    client.publish_batch([NewMessage(tenant, PAID, 4)] * 10)
    with pytest.raises(ApiError) as refusal:
        client.publish(tenant, PAID, 5)
    assert (refusal.value.code, refusal.value.retry_after, waits) == ("rate_limited", 300, [30, 30, 30])


@pytest.mark.parametrize(("backend", "orm"), [("sqlite", "sqlalchemy")])
def test_the_relay_goes_on_with_other_tenants_and_keeps_the_limited_ones_order(service, shop, client, waits, tenant):
    def publish(*numbers):
        with shop.transaction() as tx:
            for number in numbers:
                tx.publish(tenant, PAID, number)
                tx.publish(other, PAID, number)

    clock, other = service.store.clock, f"{tenant}-other"
    running = relay.Relay(shop.transactions(), client, lambda: clock.now.timestamp())
    client.update_tenant(tenant, publish_limit_per_minute=2)
    published = []
    for numbers in ((1, 2, 3), (4, 5), (6,)):
        publish(*numbers)
        published.append(running.run())
    assert published == [6, 2, 1]

    for seconds in (60, 120):
        clock.advance(seconds)
        running.run()
    assert payloads(client, tenant) == payloads(client, other) == [1, 2, 3, 4, 5, 6]
    assert (shop.states(), waits) == ([], [])
