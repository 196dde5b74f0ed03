"""This file is checked by mypy and never run.

mypy reports an unneeded ignore comment, so each such comment proves that the client's types catch a mistake.
"""

from collections.abc import AsyncIterator, Iterator
from typing import assert_type

from webhooks_admin_client import AsyncClient, AsyncConsumer, Client, Consumer, NewMessage, PulledDelivery, models


def blocking(client: Client) -> None:
    assert_type(client.publish("acme", "invoice.paid", {}, tags=["eu"]), models.Message)
    assert_type(client.publish_batch([NewMessage("acme", "invoice.paid", {})]), list[models.Message])
    assert_type(client.list_deliveries("acme", since="24h"), Iterator[models.Delivery])
    assert_type(client.create_endpoint("acme", "https://example.com", timeout=5).secret, str | None)
    client.publish("acme", "invoice.paid")  # type: ignore[call-arg]
    client.update_endpoint("acme", "billing", timeuot=5)  # type: ignore[call-arg]
    client.update_endpoint("acme", "billing", timeout="5")  # type: ignore[arg-type]


async def awaiting(client: AsyncClient) -> None:
    assert_type(await client.publish("acme", "invoice.paid", {}), models.Message)
    assert_type(client.list_deliveries("acme"), AsyncIterator[models.Delivery])
    client.publish("acme", "invoice.paid", {})  # type: ignore[unused-coroutine]


async def pulling(consumer: Consumer, async_consumer: AsyncConsumer) -> None:
    assert_type(consumer.listen(), Iterator[PulledDelivery])
    assert_type(async_consumer.listen(), AsyncIterator[PulledDelivery])
    assert_type(await async_consumer.pull(limit=5), list[PulledDelivery])
