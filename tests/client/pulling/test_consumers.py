"""`Consumer` and `AsyncConsumer` against the real service."""

import asyncio
import contextlib
from types import SimpleNamespace

import pytest
from standardwebhooks import Webhook

from tests.client.service import answers, loses_the_answer, refuses_the_connection
from webhooks_admin_client import ApiError, Consumer, NoAnswer
from webhooks_admin_client.pulling import consumers

STOPPED = (503, "The consumer stopped before it had handled this delivery.")


def passes(request, pass_on):
    return pass_on(request)


@pytest.fixture(params=["sync", "async"])
def consume(request, wire, monkeypatch):
    """`consume(endpoint, method, handle)` calls `handle` for each delivery, until that returns a true value."""

    async def no_sleep(_):
        pass

    monkeypatch.setattr(consumers, "time", SimpleNamespace(sleep=lambda _: None))
    monkeypatch.setattr(consumers, "asyncio", SimpleNamespace(sleep=no_sleep))
    monkeypatch.setattr(consumers, "DRAIN_WAIT", 0)

    def blocking(endpoint, method, handle):
        with endpoint.consumer(transport=wire, retries=0) as consumer:
            for delivery in getattr(consumer, method)():
                if handle(delivery):
                    break

    async def awaiting(endpoint, method, handle):
        async with endpoint.async_consumer(transport=wire, retries=0) as consumer:
            async for delivery in getattr(consumer, method)():
                if handle(delivery):
                    break

    with contextlib.closing(wire._network):
        yield blocking if request.param == "sync" else lambda *arguments: asyncio.run(awaiting(*arguments))


def collect(payloads, stop_at=None):
    def handle(delivery):
        with delivery:
            payloads.append(delivery.json())
            return len(payloads) == stop_at

    return handle


def test_a_backlog_is_drained_in_a_few_calls_and_every_delivery_succeeds(consume, endpoint, wire):
    endpoint.publish(150)

    def handle(delivery):
        with delivery:
            payloads.append(Webhook(endpoint.secret).verify(delivery.body, delivery.headers))

    payloads = []
    consume(endpoint, "drain", handle)
    assert sorted(payloads) == list(range(150))
    assert {(each["status"], each["attempts"]) for each in endpoint.deliveries()} == {("succeeded", 1)}
    assert len(wire.requests) < 50


def test_an_ordered_endpoint_stays_in_order_through_a_refusal(consume, make_endpoint):
    endpoint, payloads = make_endpoint(ordered=True), []
    endpoint.publish(3)

    def handle(delivery):
        with delivery:
            payloads.append(delivery.json())
            if payloads == [0, 1]:
                delivery.set_result(409, "out of stock \0\ud800" + "!" * 100_000)
        return payloads[-1] == 2

    consume(endpoint, "listen", handle)
    assert (payloads, endpoint.statuses()) == ([0, 1, 1, 2], [[200], [409, 200], [200]])
    assert endpoint.attempts()[1][0][1].startswith("out of stock")


def test_an_exception_fails_its_delivery_and_those_that_were_pulled_with_it(consume, endpoint, wire):
    endpoint.publish(10)

    def handle(delivery):
        with delivery:
            if delivery.json() == 1:
                raise KeyError("a secret of the consumer")

    with pytest.raises(KeyError):
        consume(endpoint, "listen", handle)
    assert endpoint.attempts() == [[(200, "")], [(500, "The consumer raised KeyError.")], [STOPPED]] + [[]] * 7


def test_a_delivery_that_was_only_taken_never_counts_as_handled(consume, endpoint):
    endpoint.publish(2)
    with pytest.raises(RuntimeError, match="with delivery:"):
        consume(endpoint, "drain", lambda delivery: None)
    assert endpoint.attempts() == [[STOPPED], []]


def test_listening_keeps_its_results_through_an_outage(consume, endpoint, wire, caplog):
    endpoint.publish(2)
    outage = [refuses_the_connection, answers(502), answers(404, text="no such backend"), loses_the_answer]
    wire.faults = [refuses_the_connection, passes, *outage]
    consume(endpoint, "listen", collect(payloads := [], stop_at=2))
    assert (payloads, endpoint.statuses()) == ([0, 1], [[200], [200]])
    assert caplog.text.count("is repeated until it succeeds") == 2


def test_draining_raises_in_an_outage_and_still_reports_what_it_has(consume, endpoint, wire):
    endpoint.publish(2)
    wire.faults = [passes, refuses_the_connection]
    with pytest.raises(NoAnswer):
        consume(endpoint, "drain", collect([]))
    assert endpoint.statuses() == [[200], []]


def test_listening_ends_if_the_token_or_the_url_is_wrong(consume, endpoint, wire):
    wire.faults = [answers(404, text="<h1>Not here</h1>")]
    with pytest.raises(ApiError, match="Check the URL"):
        consume(endpoint, "listen", collect([]))
    endpoint.token += "x"
    with pytest.raises(ApiError, match="401") as raised:
        consume(endpoint, "listen", collect([]))
    assert endpoint.token not in str(raised.value)


@pytest.mark.parametrize("suffix", ["/", "/api/v1", "/pull/", "/pull/messages\n"])
def test_a_pasted_url_and_token_work(endpoint, suffix):
    [message_id] = endpoint.publish()
    with Consumer(
        endpoint.installation.url + suffix, f" {endpoint.token}\n", verify=False, trust_env=False
    ) as consumer:
        assert [delivery.message_id for delivery in consumer.pull()] == [message_id]


def test_the_largest_report_is_accepted_once(endpoint):
    endpoint.publish(100)
    with endpoint.consumer() as consumer:
        deliveries = consumer.pull(limit=100)
        for delivery in deliveries[1:]:
            delivery.set_result(599, "\x01" * 10_000)
        reports = [consumer.report(deliveries) for _ in range(2)]
    assert [(each.recorded, each.stale) for each in reports] == [(100, 0), (0, 100)]
    assert [each["message_id"] for each in endpoint.deliveries(status="succeeded")] == [deliveries[0].message_id]
