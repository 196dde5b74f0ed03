"""Each test runs with `Client` and with `AsyncClient`, against the real API."""

import asyncio
import inspect
import pickle
from collections.abc import AsyncIterator
from datetime import UTC, date, datetime

import httpx
import pytest

from tests.client.service import answers, loses_the_answer, payloads, refuses_the_connection
from tests.support.engine import Engine, fault
from tests.support.processes import free_port
from webhooks_admin_client import ApiError, AsyncClient, Client, NewMessage, NoAnswer

HOOK = "http://127.0.0.1/hook"


class Awaited:
    """An `AsyncClient` that is called like a `Client`."""

    def __init__(self, client):
        self._client = client

    def __getattr__(self, name):
        async def call(*arguments, **options):
            result = getattr(self._client, name)(*arguments, **options)
            return [item async for item in result] if isinstance(result, AsyncIterator) else await result

        return lambda *arguments, **options: asyncio.run(call(*arguments, **options))


@pytest.fixture(params=["sync", "async"])
def client(request, client, service, wire):
    return client if request.param == "sync" else Awaited(AsyncClient(service.url, service.key, transport=wire))


def refusal(call, *arguments, **options):
    with pytest.raises(ApiError) as raised:
        call(*arguments, **options)
    return raised.value


def test_bytes_arrive_as_they_are_alone_and_in_a_batch(client, tenant):
    payload = b'{"total": 19.90,\n "b": 1e3, "a": "\\u00e9 \xc3\xa9 100%"}'
    alone = client.publish(tenant, "invoice.paid", payload, ordering_key="invoice-42")
    [batched] = client.publish_batch([NewMessage(tenant, "invoice.paid", payload, ordering_key="invoice-42")])
    for message in alone, batched:
        assert client.get_payload(tenant, message.id) == payload
        assert client.get_message(tenant, message.id) == message
        assert (message.ordering_key, message.created_at.tzinfo) == ("invoice-42", UTC)


def test_a_publish_whose_answer_is_lost_makes_one_message(client, wire, tenant):
    wire.faults = [loses_the_answer]
    client.publish(tenant, "invoice.paid", 1)
    wire.faults = [loses_the_answer, loses_the_answer]
    client.publish_batch([NewMessage(tenant, "invoice.paid", 2)] * 2)
    assert (len(wire.requests), payloads(client, tenant)) == (5, [1, 2, 2])


def test_the_callers_own_key_is_the_same_alone_and_in_a_batch(client, tenant):
    first = client.publish(tenant, "invoice.paid", 1, idempotency_key=" reçu-42\n")
    assert client.publish_batch([NewMessage(tenant, "invoice.paid", 1, idempotency_key="reçu-42")]) == [first]
    assert list(client.list_messages(tenant, idempotency_key="reçu-42")) == [first]


def test_a_creating_call_whose_answer_is_lost_acts_once(client, wire, tenant):
    wire.faults = [loses_the_answer]
    endpoint = client.create_endpoint(tenant, HOOK)
    assert [each.id for each in client.list_endpoints(tenant)] == [endpoint.id]
    assert client.get_secret(tenant, endpoint.id).secret == endpoint.secret


def test_a_delete_whose_answer_is_lost_succeeds_and_one_of_nothing_does_not(client, wire, tenant):
    endpoint = client.create_endpoint(tenant, HOOK)
    wire.faults = [loses_the_answer]
    assert client.delete_endpoint(tenant, endpoint.id) is None
    assert refusal(client.delete_endpoint, tenant, endpoint.id).code == "not_found"


def test_waits_grow_and_keep_to_retry_after(client, wire, waits, tenant):
    wire.faults = [refuses_the_connection, answers(429, headers={"Retry-After": "7"}), answers(502, text="<html>")]
    client.publish(tenant, "invoice.paid", 1)
    assert (0.25 <= waits[0] <= 0.5, waits[1], 1 <= waits[2] <= 2) == (True, 7, True)


def test_a_call_gives_up_after_its_retries_or_when_told_to_wait_long(client, wire, waits, tenant):
    wire.faults = [refuses_the_connection] * 4
    with pytest.raises(NoAnswer, match=r"No answer from 127\.0\.0\.1:\d+: ConnectError") as raised:
        client.publish(tenant, "invoice.paid", 1)
    assert isinstance(raised.value.__cause__, httpx.ConnectError)
    wire.faults = [answers(503, headers={"Retry-After": "61"})]
    assert (refusal(client.publish, tenant, "invoice.paid", 1).retry_after, len(waits)) == (61, 3)


def test_a_refusal_is_not_repeated_and_has_the_services_words(client, wire, tenant):
    error = pickle.loads(pickle.dumps(refusal(client.publish, tenant, "not a type", 1)))
    assert (error.status, error.code, error.field, error.index) == (422, "invalid", "event_type", None)
    assert str(error).startswith("422 invalid: event_type: 'not a type' must be")
    assert len(wire.requests) == 1


@pytest.mark.parametrize(
    "answer",
    [
        answers(200, text="<html>"),
        answers(200, json={}),
        answers(404, json=[]),
        answers(301, headers={"Location": "/"}),
    ],
)
def test_an_answer_of_some_other_server_is_an_error(client, wire, tenant, answer):
    wire.faults = [answer]
    assert refusal(client.publish, tenant, "invoice.paid", 1).code == "unexpected_answer"


def test_a_list_goes_through_every_page_even_an_empty_one(client, wire, tenant):
    published = client.publish_batch(NewMessage(tenant, "invoice.paid", n) for n in range(260))

    def nothing_on_this_page(request, pass_on):
        return httpx.Response(200, json=pass_on(request).json() | {"data": []})

    assert list(client.list_messages(tenant, since=date(2026, 1, 1))) == published[::-1]
    wire.faults = [nothing_on_this_page]
    assert list(client.list_messages(tenant)) == published[9::-1]
    assert list(client.list_messages(tenant, until=published[1].created_at)) == published[:1]


def test_an_endpoint_keeps_what_is_left_out_and_loses_what_is_none(client, tenant):
    oauth = {"token_url": HOOK, "client_id": "shop", "client_secret": "hush"}
    made = client.create_endpoint(tenant, HOOK, description="Billing", timeout=5, oauth=oauth)
    assert made.secret == client.get_secret(tenant, made.id).secret
    assert made.secret not in repr(made)
    changed = client.update_endpoint(tenant, made.id, timeout=None)
    assert (changed.description, changed.timeout, changed.oauth.client_id) == ("Billing", None, "shop")
    assert list(client.list_endpoints(tenant)) == [changed]


def test_usage_and_statistics_are_read(client, tenant):
    client.create_endpoint(tenant, url=HOOK, uid="shop")
    today = client.publish(tenant, "invoice.paid", b"1234").created_at.date()
    [used] = client.list_usage(tenant=tenant, since=today)
    assert (used.day, used.messages, used.payload_bytes) == (today, 1, 4)
    stats = client.get_endpoint_stats(tenant, "shop", since="7d")
    assert (stats.waiting, stats.delay_ms.p50) == (1, None)


def test_a_portal_link_is_made_once_and_ended(client, wire, tenant):
    wire.faults = [loses_the_answer]
    link = client.create_portal_link(tenant, expires_in=600, read_only=True, idempotency_key="k")
    assert client.create_portal_link(tenant, expires_in=600, read_only=True, idempotency_key="k") == link
    assert link.url not in repr(link)
    assert refusal(client.end_portal_link, f"{tenant}-2", link.id).code == "not_found"
    client.end_portal_link(tenant, link.id)
    assert (wire.requests[-1].method, wire.requests[-1].url.path.rpartition("/")[2]) == ("DELETE", link.id)


def test_a_tenant_that_is_being_erased_says_so_and_takes_no_message(client, service, tenant):
    client.publish(tenant, "a", 1)
    client.erase_tenant(tenant)
    service.store.jobs.clear()  # the service is shared, and a later test runs its jobs
    assert client.get_tenant(tenant).being_erased
    assert refusal(client.publish, tenant, "a", 2).code == "tenant_being_erased"


def test_a_failure_is_found_counted_and_sent_again(client, service, tenant):
    endpoint = client.create_endpoint(tenant, HOOK)
    message = client.publish(tenant, "invoice.paid", 1)
    Engine(service.store).run(fault("blocked"))
    [delivery] = client.list_deliveries(tenant, message_id=message.id, status="failed")
    assert [attempt.error_code for attempt in client.list_attempts(tenant, delivery.id)] == ["blocked"]
    since = datetime(2026, 1, 1, tzinfo=UTC)
    assert client.preview_redeliver_failed(tenant, endpoint.id, since).queued == 1
    assert client.preview_recovery("24h", tenant=tenant).endpoints == 1
    run = client.redeliver_failed(tenant, endpoint.id, since)
    Engine(service.store).run()
    assert client.get_redelivery(tenant, run.id).arrived == 1


@pytest.mark.parametrize("name", ["", " ", ".", "..", "a/secret", None])
def test_a_name_cannot_lead_to_another_route(client, wire, name):
    with pytest.raises((ValueError, TypeError), match="name or an id"):
        client.delete_endpoint("acme", name)
    assert wire.requests == []


def test_a_name_stays_whole_in_the_path(client, tenant):
    assert "'a?b#c%41'" in refusal(client.publish, "a?b#c%41", "invoice.paid", 1).detail


def test_a_url_and_a_key_are_taken_as_people_paste_them(service, wire, tenant):
    for url in f"{service.url}/", f" {service.url}/api/v1/\n":
        assert Client(url, f"{service.key}\n", transport=wire).publish(tenant, "invoice.paid", 1).tenant == tenant
    with pytest.raises(ValueError, match="must start with http"):
        Client("127.0.0.1:6543", service.key)
    with pytest.raises(ValueError, match="API key") as raised:
        Client(service.url, "whk_one\nwhk_two")
    assert "whk_" not in str(raised.value)


def test_the_async_client_works_over_its_own_connections(service, tenant):
    async def publish(url):
        async with AsyncClient(url, service.key, retries=0, verify=False, trust_env=False) as client:
            return await asyncio.gather(*(client.publish(tenant, "invoice.paid", n) for n in range(3)))

    assert len({message.id for message in asyncio.run(publish(service.url))}) == 3
    with pytest.raises(NoAnswer):
        asyncio.run(publish(f"http://127.0.0.1:{free_port()}"))


def test_a_method_shows_its_own_parameters_and_help(wire):
    method = Client("http://127.0.0.1", "whk_", transport=wire).publish
    assert list(inspect.signature(method).parameters)[:3] == ["tenant", "event_type", "payload"]
    assert inspect.getdoc(method).startswith("Publish an event.")


def test_messages_are_frozen_retracted_and_released(client, tenant):
    client.create_endpoint(tenant, HOOK)
    message = client.publish(tenant, "invoice.paid", 1, tags=["deploy-7"])
    freeze = client.freeze(tenant=tenant, reason="Deploy 7")
    assert freeze in list(client.list_freezes())
    assert refusal(client.freeze, tenant="").field == "tenant"

    preview = client.preview_retraction("1h", tenant=tenant, tag="deploy-7")
    assert (preview.messages, preview.cancelled, preview.capped) == (1, 1, False)
    retraction = client.retract("1h", tenant=tenant, tag="deploy-7")
    assert client.get_retraction(retraction.id) in list(client.list_retractions())
    assert client.get_message(tenant, message.id).retracted
    assert (
        list(client.list_affected_tenants(retraction.id)) == list(client.list_already_sent(retraction.id, tenant)) == []
    )
    assert client.undo_retraction(retraction.id).status == "undone"
    client.lift_freeze(freeze.id)
    assert freeze not in list(client.list_freezes())
