"""The real `webhooks-forward` between the real service and a receiver.

The fixture `make_endpoint` also checks that no forwarder has printed its token or a traceback.
"""

import re
import signal
import threading
from collections import defaultdict

import pytest
from standardwebhooks import Webhook

from tests.support.network.receiver import Receiver, after, close, drip, hang, raw, respond
from tests.support.processes import free_port
from webhooks_admin_client.pulling.receiver import MIN_PAUSE


def test_a_receiver_gets_what_a_request_would_carry_and_its_response_is_recorded(make_endpoint, receiver):
    endpoint, body = make_endpoint(headers={"X-Team": "billing"}), '{"b": 1.10,  "é": 2}'.encode()
    receiver.script("/hook", respond(400, "no ✗", {"Set-Cookie": "a=b"}), respond(204))
    forwarder = endpoint.forward(receiver.url("/hook?key=hush").replace("//", "//shop:hush@"))
    forwarder.wait_for_log(f"Forwarding to 127.0.0.1:{receiver.port}.")
    content = b'{"event_type": "invoice.paid", "payload": %b}' % body
    json_type = {"Content-Type": "application/json"}
    message = endpoint.api.post(f"/tenants/{endpoint.tenant}/messages", content=content, headers=json_type).json()
    endpoint.wait_until("succeeded")

    request = receiver.requests[-1]
    Webhook(endpoint.secret).verify(request.body, request.headers)
    assert (request.body, request.target, request.headers["x-team"]) == (body, "/hook?key=hush", "billing")
    assert (request.headers["authorization"], request.headers.get("cookie")) == ("Basic c2hvcDpodXNo", None)
    assert request.headers["host"] == f"127.0.0.1:{receiver.port}"
    assert endpoint.attempts() == [[(400, "no ✗"), (204, "")]]
    assert re.findall(rf"(\d+) invoice.paid {message['id']} \d+ ms\n", forwarder.log) == ["400", "204"]
    assert (forwarder.stop(signal.SIGINT), "hush" in forwarder.log) == (0, False)

    # The pull that was waiting has ended with the forwarder, and takes nothing.
    [later] = endpoint.publish()
    with endpoint.consumer() as consumer:
        assert [delivery.message_id for delivery in consumer.pull(wait=5)] == [later]


def test_it_holds_only_what_it_is_sending_and_finishes_that_on_sigterm(endpoint, receiver):
    endpoint.publish(10)
    forwarder = endpoint.forward(receiver.script("/", after(gate := threading.Event())), "--concurrency", 4)
    receiver.wait_for(4)
    forwarder.send_signal(signal.SIGTERM)
    forwarder.wait_for_log("Finishing")
    assert len(endpoint.deliveries(status="sending")) == 4
    gate.set()
    assert forwarder.wait() == 0
    assert (len(receiver.requests), endpoint.statuses()) == (4, [[200]] * 4 + [[]] * 6)
    assert len(endpoint.deliveries(status="pending")) == 6


def test_a_second_signal_ends_it_at_once(endpoint, receiver):
    endpoint.publish()
    forwarder = endpoint.forward(receiver.script("/", hang), "--timeout", 500)
    receiver.wait_for(1)
    forwarder.send_signal(signal.SIGINT)
    forwarder.wait_for_log("Finishing")
    assert forwarder.stop(signal.SIGINT) == 1


def test_a_slow_delivery_holds_back_no_other(endpoint, receiver):
    endpoint.publish(20)
    endpoint.forward(receiver.script("/", hang, respond()), "--concurrency", 2, "--timeout", 500)
    endpoint.wait_until("succeeded", 19)
    assert len(endpoint.deliveries(status="sending")) == 1


def test_an_ordered_endpoint_stays_in_order_with_two_forwarders_and_refusals(make_endpoint, receiver):
    endpoint, seen = make_endpoint(ordered=True), defaultdict(list)

    def refuse_some_once(exchange):
        number = exchange.request.json()
        seen[number % 4].append(number)
        return respond(500 if number % 13 == 0 and seen[number % 4].count(number) == 1 else 200)(exchange)

    endpoint.publish(40, keys=4)
    for _ in range(2):
        endpoint.forward(receiver.script("/", refuse_some_once))
    endpoint.wait_until("succeeded", 40)
    assert seen == {key: sorted([*range(key, 40, 4), 13 * key]) for key in range(4)}


def test_a_receiver_that_is_not_listening_costs_no_attempt(endpoint):
    port = free_port()
    endpoint.publish(30)
    forwarder = endpoint.forward(f"http://127.0.0.1:{port}/")
    forwarder.wait_for_log("Cannot connect")
    assert len(endpoint.deliveries(status="pending")) == 30
    with Receiver(port=port):
        endpoint.wait_until("succeeded", 30)

    # This time the forwarder finds out only with deliveries in its hands, as when a receiver restarts.
    endpoint.publish(30)
    forwarder.wait_until(lambda: forwarder.log.count("Cannot connect") == 2, "it notices")
    with Receiver(port=port):
        endpoint.wait_until("succeeded", 60)
    assert {delivery["attempts"] for delivery in endpoint.deliveries()} == {1}


def test_deliveries_that_wait_for_a_connection_are_reported_before_their_leases_end(endpoint):
    with Receiver(port=free_port()) as receiver:
        endpoint.publish()
        endpoint.forward(receiver.url(), "--concurrency", 3, "--timeout", 1, "--lease", 5)
        endpoint.wait_until("succeeded")
    endpoint.publish(20)
    endpoint.wait_until("retrying", 2)
    assert endpoint.forwarders[0].stop() == 0
    failed = [attempts for attempts in endpoint.attempts()[1:] if attempts]
    assert failed in ([[(502, "webhooks-forward could not connect to the receiver.")]] * count for count in (2, 3))


@pytest.mark.parametrize("outage", [respond(503), close], ids=["503", "closing"])
def test_a_receiver_that_is_down_behind_a_proxy_gets_one_delivery_at_a_time(endpoint, receiver, outage):
    endpoint.publish(30)
    forwarder = endpoint.forward(receiver.script("/", *[outage] * 7, respond()), "--concurrency", 2)
    endpoint.wait_until("succeeded", 30)
    # Five failures show that it is down, and one more request may be open by then. Each later one follows a pause.
    sixth, seventh, eighth = (request.arrived_at for request in receiver.requests[5:8])
    assert min(seventh - sixth, eighth - seventh) > 0.9 * MIN_PAUSE
    assert "The receiver is back." in forwarder.log


def test_a_run_of_refused_webhooks_does_not_slow_it_down(endpoint, receiver):
    endpoint.publish(30)
    forwarder = endpoint.forward(receiver.script("/", *[respond(500), respond(400)] * 10, respond()))
    endpoint.wait_until("succeeded", 30)
    assert "seems to be down" not in forwarder.log


def test_every_kind_of_bad_response_becomes_a_result(make_endpoint, receiver):
    endpoint = make_endpoint(ordered=True)
    slow_body = drip(b"x" * 99, every=60, first=b"HTTP/1.1 200 OK\r\nContent-Length: 104\r\n\r\nbegun")
    bad = [hang, raw(b"not HTTP\r\n\r\n"), respond(999), respond(307, headers={"Location": receiver.url("/moved")})]
    endpoint.publish(6, keys=6)
    url = receiver.script("/", *bad, slow_body, respond(200, b"\xff\0" + b"y" * 1_000_000), respond())
    endpoint.forward(url, "--concurrency", 1, "--timeout", 1)
    endpoint.wait_until("succeeded", 6)
    *firsts, (status, excerpt) = (attempts[0] for attempts in endpoint.attempts())
    assert firsts == [
        (504, "webhooks-forward got no response from the receiver within 1 s."),
        (502, "webhooks-forward got no valid response from the receiver."),
        (502, "webhooks-forward got the invalid status 999 from the receiver."),
        (307, ""),
        (200, "begun"),
    ]
    assert (status, excerpt[0], excerpt[-1], len(excerpt) <= 4096) == (200, "\ufffd", "y", True)
    assert receiver.received("/moved") == []


def test_a_certificate_is_checked_before_any_attempt_is_used(endpoint, tls_receiver, ca_bundle):
    endpoint.publish()
    endpoint.forward(tls_receiver.url()).wait_for_log("certificate verify failed")
    endpoint.forward(tls_receiver.url(), SSL_CERT_FILE=str(ca_bundle))
    endpoint.wait_until("succeeded")
    assert endpoint.statuses() == [[200]]


def test_a_result_outlives_the_web_process(install, backend, make_endpoint, receiver):
    installation = install(backend).start(workers=0)
    endpoint = make_endpoint(installation)
    endpoint.publish()
    forwarder = endpoint.forward(receiver.script("/", after(gate := threading.Event())), "--lease", 600)
    receiver.wait_for(1)
    installation.web.kill()
    gate.set()
    forwarder.wait_for_log(" 200 invoice.paid")
    forwarder.wait_for_log("is repeated until it succeeds")
    installation.start_web()
    endpoint.publish()
    endpoint.wait_until("succeeded", 2)
    assert (len(receiver.requests), endpoint.statuses()) == (2, [[200], [200]])


def test_stopping_in_an_outage_gives_up_when_the_lease_ends(install, make_endpoint, receiver):
    endpoint = make_endpoint(install().start(workers=0))
    endpoint.publish()
    forwarder = endpoint.forward(receiver.script("/", hang), "--timeout", 2, "--lease", 3)
    receiver.wait_for(1)
    endpoint.installation.web.kill()
    assert (forwarder.stop(), "could not be reported: 1" in forwarder.log) == (1, True)


def test_a_wrong_token_or_url_ends_it_with_the_cause_even_while_the_receiver_is_down(endpoint, receiver):
    to, receiver.default = f"http://127.0.0.1:{free_port()}/", respond(404, "<h1>Not here</h1>")
    causes = {
        endpoint.forward(to, FORWARD_TOKEN=f"{endpoint.token}x"): "Error: The service refused FORWARD_TOKEN.",
        endpoint.forward(to, FORWARD_URL=receiver.url()): "Error: FORWARD_URL does not lead to",
        endpoint.forward(to, FORWARD_URL=f"{endpoint.installation.url}/portal"): "Error: FORWARD_URL does not lead to",
    }
    for forwarder, cause in causes.items():
        assert (forwarder.wait(), forwarder.log[: len(cause)]) == (1, cause)


def test_rotating_the_token_ends_it(endpoint, receiver):
    forwarder = endpoint.forward(receiver.url())
    forwarder.wait_for_log("Forwarding")
    endpoint.api.call("POST", f"{endpoint.path}/rotate-pull-token")
    forwarder.wait_until(lambda: endpoint.publish() and not forwarder.alive, "it ends")
    assert (forwarder.wait(), "The service refused FORWARD_TOKEN." in forwarder.log) == (1, True)
