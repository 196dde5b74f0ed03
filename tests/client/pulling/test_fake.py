"""`FakeWebhooks` hands published messages to consumers."""

import asyncio

import pytest
from standardwebhooks import Webhook

from webhooks_admin_client import ApiError


def test_each_published_message_is_handed_out_once_and_signed(fake_webhooks):
    first, second = (fake_webhooks.client.publish("acme", "invoice.paid", {"é": number}).id for number in (1, 2))
    with fake_webhooks.consumer() as consumer:
        [delivery] = consumer.pull(limit=1)
        assert Webhook(fake_webhooks.secret).verify(delivery.body, delivery.headers) == {"é": 1}
        assert [consumer.report([delivery]).stale for _ in range(2)] == [0, 1]

    async def refuse_the_rest():
        async with fake_webhooks.async_consumer() as consumer:
            async for delivery in consumer.listen():
                delivery.set_result(409)

    asyncio.run(refuse_the_rest())
    assert fake_webhooks.results == {first: 200, second: 409}


def test_nothing_can_be_pulled_while_it_is_down(fake_webhooks):
    fake_webhooks.down = True
    with fake_webhooks.consumer() as consumer, pytest.raises(ApiError, match="503 unavailable"):
        next(consumer.listen())
