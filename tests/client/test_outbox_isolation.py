"""A tenant that is refused, rate-limited, slow to check or being erased holds back only its own rows of an outbox."""

import json
import threading

import httpx
import pytest

from tests.client.service import payloads
from tests.client.shops import in_a_thread
from tests.support.waiting import wait_for
from webhooks_admin_client import NoAnswer
from webhooks_admin_client.outbox import relay

PAID = "invoice.paid"

on_one_setup = pytest.mark.parametrize(("backend", "orm"), [("sqlite", "sqlalchemy")])


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def running(shop, client, clock, monkeypatch):
    """A relay whose time passes only when the test says so."""
    monkeypatch.setattr(relay, "MIN_PATIENCE", 2)
    monkeypatch.setattr(relay, "POLL_INTERVAL", 0.02)
    return relay.Relay(shop.transactions(), client, clock)


@pytest.fixture
def other(tenant):
    return f"{tenant}-other"


def fill(shop, events):
    with shop.transaction() as tx:
        for tenant, payload, *event_type in events:
            tx.publish(tenant, *event_type or [PAID], payload)


def tenants_in(request):
    return [entry["tenant"].strip() for entry in json.loads(request.content or "{}").get("messages", [])]


def requests_with(wire, tenant):
    return [batch for batch in wire.batches() if any(entry["tenant"] == tenant for entry in batch)]


def limit(wire, tenant, *, names_the_message=True):
    def answer(request, pass_on):
        if tenant not in (tenants := tenants_in(request)):
            return pass_on(request)
        problem = {"code": "rate_limited", "detail": "", "index": tenants.index(tenant) if names_the_message else None}
        return httpx.Response(429, json=problem, headers={"Retry-After": "30"})

    wire.faults = [answer] * 1000


@pytest.mark.parametrize("names_the_message", [True, False])
def test_a_limited_tenant_waits_as_long_as_it_is_told_while_others_go_on(
    shop, running, client, wire, waits, clock, tenant, other, names_the_message
):
    fill(shop, [(other, 1), (tenant, 1), (other, 2), (tenant, 2)])
    limit(wire, tenant, names_the_message=names_the_message)
    assert running.run() == 2

    wire.faults, wire.requests, clock.now = [], [], 29
    fill(shop, [(tenant, 3), (other, 3)])
    assert (running.run(), len(wire.requests)) == (1, 1)
    assert json.loads(shop.command("status")) | {"oldest_seconds": 0} == {
        "waiting": 3,
        "oldest_seconds": 0,
        "refused": [],
    }

    clock.now = 30
    assert (running.run(), shop.states(), waits) == (3, [], [])
    assert payloads(client, tenant) == payloads(client, other) == [1, 2, 3]


def test_a_row_stored_with_spaces_around_its_tenant_does_not_overtake(shop, running, client, wire, clock, tenant):
    fill(shop, [(tenant, 1)])
    limit(wire, tenant)
    assert running.run() == 0
    fill(shop, [(tenant, 2)])
    shop.sql("UPDATE webhooks_outbox SET tenant = ' ' || tenant WHERE state = 'waiting'")
    wire.faults = []
    assert running.run() == 0
    clock.now = 30
    assert (running.run(), payloads(client, tenant)) == (2, [1, 2])


def test_a_tenant_that_is_being_erased_costs_the_others_one_refusal(shop, client, wire, tenant, other, monkeypatch):
    monkeypatch.setattr(relay, "MAX_BATCH", 100)
    client.publish(tenant, PAID, 0)
    client.erase_tenant(tenant)
    fill(shop, [(other if number % 50 else tenant, number) for number in range(300)])
    assert (shop.relay(client), shop.states()) == (294, ["refused"] * 6)
    assert [len(batch) for batch in wire.batches()] == [100, 98, 100, 96]
    assert all("tenant_being_erased" in row["refusal"] for row in json.loads(shop.command("status"))["refused"])


@on_one_setup
def test_a_tenant_with_many_invalid_rows_does_not_shrink_the_others_batches(
    shop, client, wire, tenant, other, monkeypatch
):
    monkeypatch.setattr(relay, "MAX_BATCH", 20)
    fill(shop, [each for n in range(30) for each in [(tenant, n, PAID if n % 2 else "not a type"), (other, n)]])
    assert shop.relay(client) == 45
    assert [len(batch) for batch in requests_with(wire, other)] == [20, 10, 20]
    assert (payloads(client, tenant), payloads(client, other)) == (list(range(1, 30, 2)), list(range(30)))


@pytest.mark.parametrize("slow_rows", [9, 1], ids=["most of the batch", "a small part of the batch"])
def test_other_tenants_go_past_one_that_is_slow_to_check(shop, running, client, wire, clock, tenant, other, slow_rows):
    checked = threading.Event()

    def slow_for_the_tenant(request, pass_on):
        if tenant in tenants_in(request):
            clock.now += 3
            assert checked.wait(120)
        return pass_on(request)

    wire.faults = [slow_for_the_tenant] * 1000
    fill(shop, [*((tenant, number) for number in range(slow_rows)), (other, 1), (other, 2)])
    thread = threading.Thread(target=in_a_thread(running.run))
    thread.start()
    try:
        wait_for(lambda: running.accepted == 2, "the rows that shared a batch with the slow tenant")
        fill(shop, [(tenant, slow_rows), (other, 3)])
        wait_for(lambda: running.accepted == 3, "a row that was added later")
        assert (payloads(client, other), payloads(client, tenant)) == ([1, 2, 3], [])
    finally:
        checked.set()
        thread.join()
    assert (running.accepted, shop.states(), payloads(client, tenant)) == (slow_rows + 4, [], [*range(slow_rows + 1)])


def time_out(wire, running, clock, too_slow):
    """Make the requests for which `too_slow` is true time out, after the relay has noticed that they are slow."""

    def answer(request, pass_on):
        if not too_slow(request):
            return pass_on(request)
        [own] = wait_for(lambda: list(running._requests.values()), "the relay's record of the request", every=0.01)
        clock.now += 30
        wait_for(lambda: own.overdue, "the end of the relay's patience", every=0.01)
        raise httpx.ReadTimeout("timed out")

    wire.faults = [answer] * 1000


@on_one_setup
def test_a_batch_that_cannot_be_checked_in_time_is_sent_in_smaller_parts(shop, running, client, wire, clock, tenant):
    time_out(wire, running, clock, lambda request: len(tenants_in(request)) > 20)
    fill(shop, [(tenant, number) for number in range(30)])
    assert (running.run(), payloads(client, tenant)) == (30, list(range(30)))
    assert [len(batch) for batch in wire.batches()] == [30, 3, 6, 12, 9]


@on_one_setup
def test_a_service_that_never_answers_is_reported_and_nothing_is_set_aside(shop, running, wire, clock, tenant):
    time_out(wire, running, clock, lambda request: True)
    fill(shop, [(tenant, 1), (tenant, 2)])
    with pytest.raises(NoAnswer):
        running.run()
    assert shop.states() == ["sending", "waiting"]


@on_one_setup
def test_a_tenant_shares_batches_again_when_its_trouble_is_over(shop, running, wire, clock, tenant, other):
    fill(shop, [(tenant, 0, "not a type")])
    assert running.run() == 0
    for clock.now, sizes in [(1, [1, 1]), (relay.ISOLATION_TIME + 1, [2])]:
        wire.requests = []
        fill(shop, [(tenant, 1), (other, 1)])
        assert (running.run(), [len(batch) for batch in wire.batches()]) == (2, sizes)


@on_one_setup
def test_only_a_batch_of_several_tenants_is_given_up_before_the_clients_timeout(shop, running, wire, tenant, other):
    for tenants in ([tenant, other], [tenant]):
        fill(shop, [(name, 1) for name in tenants])
        running.run()
    assert [request.extensions["timeout"]["read"] for request in wire.requests] == [3, 30]
