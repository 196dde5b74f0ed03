"""Senders that sign, vet and store nothing."""

import asyncio
import time
from collections.abc import Callable

import httpx
import uvloop

from ..meter import Cost
from . import client
from .receiver import Receiver
from .workload import ENDPOINTS, dealt, payload

JSON = {"content-type": "application/json"}


def httpx_loop(receiver: Receiver, count: int) -> Cost:
    """One POST after another on one kept-alive connection, which is httpx at its cheapest."""
    url, bodies = receiver.url(0), [payload(number) for number in range(count)]
    with httpx.Client(trust_env=False, headers=JSON) as http:

        def send() -> None:
            for body in bodies:
                http.post(url, content=body).raise_for_status()

        cost = _own_cost(send, count)
    receiver.collect(dealt(range(count), endpoints=1))
    return cost


def raw_asyncio(receiver: Receiver, count: int) -> Cost:
    """The limit for a sender in Python."""

    def to_endpoint(index: int, url: str) -> "asyncio.Task[None]":
        requests = (client.request("POST", url, payload(number)) for number in range(index, count, ENDPOINTS))
        return asyncio.create_task(client.flood(url, requests, connections=4))

    async def send() -> None:
        await asyncio.gather(*(to_endpoint(index, url) for index, url in enumerate(receiver.urls())))

    cost = _own_cost(lambda: uvloop.run(send()), count)
    receiver.collect(dealt(range(count)))
    return cost


def _own_cost(work: Callable[[], None], count: int) -> Cost:
    start, cpu = time.monotonic(), time.process_time()
    work()
    return Cost(count, time.monotonic() - start, time.process_time() - cpu)
