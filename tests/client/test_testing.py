"""Tests `FakeWebhooks`, including that it answers as the real service does."""

import asyncio
from datetime import date

import pytest

from webhooks_admin_client import ApiError, NewMessage
from webhooks_admin_client.testing import FakeWebhooks, Published


def test_it_records_what_either_client_publishes_as_a_receiver_would_read_it(fake_webhooks):
    message = fake_webhooks.client.publish("acme", "invoice.paid", {"on": date(2026, 11, 7)}, tags=["eu"])
    asyncio.run(fake_webhooks.async_client.publish_batch([NewMessage("globex", "a", b"1.5", ordering_key="k")]))
    assert fake_webhooks.published == [
        Published("acme", "invoice.paid", {"on": "2026-11-07"}, tags=["eu"]),
        Published("globex", "a", 1.5, ordering_key="k"),
    ]
    assert fake_webhooks.published[0].id == message.id


def test_it_records_nothing_while_it_is_down_and_says_what_it_cannot_do(fake_webhooks):
    fake_webhooks.down = True
    with pytest.raises(ApiError, match="503 unavailable"):
        fake_webhooks.client.publish("acme", "invoice.paid", 1)
    with pytest.raises(NotImplementedError, match="only publishes and pulls"):
        fake_webhooks.client.get_secret("acme", "billing")
    assert fake_webhooks.published == []


def test_it_accepts_and_refuses_what_the_service_does(client, tenant):
    def outcomes(client):
        ids, good = [], NewMessage(tenant, "invoice.paid", 2, idempotency_key="b")
        for publish in [
            lambda: [client.publish(tenant, " invoice.paid ", 1, idempotency_key="a")],
            lambda: [client.publish(tenant, "invoice.paid", 1, idempotency_key="a")],
            lambda: [client.publish(tenant, "invoice.paid", 2, idempotency_key="a")],
            lambda: [client.publish(tenant, "not a type", 1)],
            lambda: [client.publish("not a tenant", "invoice.paid", 1)],
            lambda: client.publish_batch([good, NewMessage(tenant, "", 1)]),
            lambda: client.publish_batch([good, NewMessage(tenant, "other", 1, idempotency_key="a")]),
            lambda: client.publish_batch([NewMessage(tenant, "free", 3, idempotency_key="b")] * 2),
            lambda: client.publish_batch([]),
        ]:
            try:
                messages = publish()
            except ApiError as error:
                yield error.status, error.code, error.field, error.index
            else:
                ids += [message.id for message in messages]
                yield [(ids.index(message.id), message.tenant, message.event_type) for message in messages]

    assert list(outcomes(FakeWebhooks().client)) == list(outcomes(client))
