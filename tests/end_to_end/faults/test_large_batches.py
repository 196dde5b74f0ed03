"""Batches at the limits, while another tenant publishes. The figures in docs/reliability.md are what these print."""

import json
import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from tests.support.waiting import wait_for

pytestmark = pytest.mark.chaos


def send_beside_a_neighbour(installation, batch, at_once):
    """Returns the answers, and by how many MiB the web process had grown at its peak."""
    api, body = installation.api, json.dumps({"messages": batch}).encode()
    api.publish(tenant="neighbour")
    [web] = installation.web.family()[1:]

    def memory():
        return web.memory_info().rss >> 20

    def publish_until_done():
        longest = 0
        while not all(future.done() for future in futures):
            asked = time.monotonic()
            api.publish(tenant="neighbour")
            longest = max(longest, time.monotonic() - asked)
            time.sleep(0.05)
        return longest

    peak = before = memory()
    began = time.monotonic()
    with ThreadPoolExecutor(at_once + 1) as pool:
        futures = [pool.submit(api.post, "/messages/batch", content=body, timeout=600) for _ in range(at_once)]
        neighbour = pool.submit(publish_until_done)
        while wait(futures, timeout=0.02).not_done:
            peak = max(peak, memory())
        took = time.monotonic() - began
    time.sleep(1)
    print(f"\n{took:.1f} s; the neighbour waited {neighbour.result():.1f} s; {before}, {peak}, {memory()} MiB")
    assert [future.result().status_code for future in futures] == [202] * at_once
    wait_for(lambda: memory() < before + 100, "the memory to be given back", 10)
    return [future.result().json()["data"] for future in futures], peak - before


@pytest.fixture
def installation(install, backend):
    installation = install(backend)
    installation.cli("migrate")
    installation.start_web("--workers", 1)
    return installation


def test_the_batch_with_the_most_deliveries_is_accepted_and_refuses_nobody_else(installation, receiver):
    for _ in range(200):
        installation.api.create_endpoint(receiver.url())
    batch = [{"tenant": "acme", "event_type": "invoice.paid", "payload": 1}] * 1000
    [answer], growth = send_beside_a_neighbour(installation, batch, at_once=1)
    assert len({delivery["id"] for message in answer for delivery in message["deliveries"]}) == 200_000
    assert installation.api.call("GET", f"/tenants/acme/messages/{answer[-1]['id']}") == answer[-1]
    assert growth < 200


def test_eight_batches_of_the_largest_size_take_the_memory_of_one(installation, receiver):
    installation.api.create_endpoint(receiver.url())
    batch = [{"tenant": "acme", "event_type": "invoice.paid", "payload": "x" * 32_400}] * 1000
    answers, growth = send_beside_a_neighbour(installation, batch, at_once=8)
    assert len({message["id"] for answer in answers for message in answer}) == 8000
    assert growth < 200
