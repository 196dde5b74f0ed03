"""Two relays, as real processes, are killed at random while transactions commit and roll back on PostgreSQL."""

import contextlib
import json
import os
import random
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.client.shops import in_a_thread
from tests.support.processes import Process
from tests.support.waiting import wait_for
from webhooks_admin_client import Client

pytestmark = pytest.mark.parametrize("backend", ["postgresql"])

KEYS, WRITERS = 5, 4


class RollBack(Exception):
    pass


def write(shop, tenant, numbers, commits):
    """Publish each number in its own transaction, and roll back the odd numbers.

    For each ordering key, `commits` maps a commit's position to the number that it published.
    """
    for number in numbers:
        key = number % KEYS
        with contextlib.suppress(RollBack):
            with shop.transaction() as tx:
                tx.publish(tenant, "order.changed", number, ordering_key=str(key))
                # This gives a row with a later id the chance to commit first.
                time.sleep(random.Random(number).random() / 100)
                (place,) = tx.execute(f"UPDATE orders SET version = version + 1 WHERE id = {key} RETURNING version")
                if number % 2:
                    raise RollBack
            commits[str(key)][place] = number


def check(shop, tenant, directory, transactions, rounds):
    chance, commits, started = random.Random(1), defaultdict(dict), []
    environment = {**os.environ, "PGAPPNAME": "relay"}

    def start():
        command = [*shop.program(directory), "relay", "--interval", "0.01"]
        started.append(Process(command, directory / f"relay-{len(started)}.log", env=environment))
        return started[-1]

    shop.sql(f"CREATE TABLE orders AS SELECT id, 0 AS version FROM generate_series(0, {KEYS}) AS id")
    try:
        relays, size, in_a_batch = [start(), start()], transactions // rounds, 0
        with ThreadPoolExecutor(WRITERS) as pool:
            for first in range(0, transactions, size):
                for relay in relays:
                    relay.wait_for_log("The relay is running.")
                numbers = iter(range(first, first + size))
                writers = [pool.submit(in_a_thread(write), shop, tenant, numbers, commits) for _ in range(WRITERS)]
                # On a busy machine a kill at a random time would mostly find the relays idle.
                while "sending" not in shop.states() and not all(writer.done() for writer in writers):
                    time.sleep(0.005)
                time.sleep(chance.uniform(0, 0.05))
                for victim in chance.choice([[0], [1], [0, 1]]):
                    relays[victim].kill()
                    in_a_batch += "sending" in shop.states()
                    relays[victim] = start()
                for writer in writers:
                    writer.result()
        for relay in relays:
            relay.wait_for_log("The relay is running.")

        # The relays also outlive the loss of their connections.
        sessions = "SELECT pid FROM pg_stat_activity WHERE application_name = 'relay'"
        wait_for(lambda: len(shop.sql(sessions)) == 2, "both relays are connected")
        shop.sql(f"SELECT pg_terminate_backend(pid) FROM ({sessions}) AS relays")
        for relay in relays:
            relay.wait_for_log("next try in")
        shop.publish(f"{tenant}-afterwards", "order.changed", 0)
        wait_for(lambda: not shop.states(), "an empty outbox")
        assert [relay.stop() for relay in relays] == [0, 0]
    finally:
        for process in started:
            process.kill()

    arrived = defaultdict(list)
    with Client(os.environ["OUTBOX_API_URL"], os.environ["OUTBOX_API_KEY"], verify=False) as client:
        for message in reversed(list(client.list_messages(tenant))):
            arrived[message.ordering_key].append(json.loads(client.get_payload(tenant, message.id)))
    numbers = sorted(number for line in arrived.values() for number in line)
    print(f"\n{transactions} transactions, {len(numbers)} messages; {len(started) - 2} kills, {in_a_batch} in a batch")
    assert numbers == list(range(0, transactions, 2))
    assert arrived == {key: [places[place] for place in sorted(places)] for key, places in commits.items()}


def test_killed_relays_publish_exactly_what_was_committed_and_in_order(shop, tenant, tmp_path):
    check(shop, tenant, tmp_path, transactions=60, rounds=1)


@pytest.mark.chaos
def test_two_thousand_transactions_give_exactly_the_committed_half(shop, tenant, tmp_path, install, monkeypatch):
    installation = install("postgresql").start(workers=0)
    monkeypatch.setenv("OUTBOX_API_URL", installation.url)
    monkeypatch.setenv("OUTBOX_API_KEY", installation.api_key)
    check(shop, tenant, tmp_path, transactions=2000, rounds=10)
