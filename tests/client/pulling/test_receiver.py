"""How long the forwarder spares a receiver that is down."""

import asyncio
import contextlib

import httpx
import pytest

from tests.client.pulling.test_batch import a_delivery
from tests.support.network.receiver import respond
from webhooks_admin_client.pulling.receiver import Receiver


def pauses_after_each(replies, receiver):
    """Send one delivery for each reply, each as soon as the pause before it is over. Return those pauses."""
    now, pauses = 0, []

    async def send_all():
        nonlocal now
        async with contextlib.aclosing(Receiver(httpx.URL(receiver.script("/", *replies)), 60, lambda: now)) as target:
            for _ in replies:
                await target.send(delivery := a_delivery())
                target.note_result(delivery)
                pauses.append(target.pause_left)
                now += target.pause_left

    asyncio.run(send_all())
    return pauses


def test_pauses_begin_after_five_failures_double_up_to_a_minute_and_end_with_a_success(receiver):
    replies = [respond(502)] * 13 + [respond(200), respond(502)]
    assert pauses_after_each(replies, receiver) == [0, 0, 0, 0, 1, 1, 2, 4, 8, 16, 32, 60, 60, 0, 0]


@pytest.mark.parametrize(
    ("status", "asked", "pause"), [(429, "7", 7), (503, "9" * 500, 60), (503, "soon", 0), (200, "7", 0)]
)
def test_retry_after_pauses_it_for_up_to_a_minute(receiver, status, asked, pause):
    assert pauses_after_each([respond(status, headers={"Retry-After": asked})], receiver) == [pause]
