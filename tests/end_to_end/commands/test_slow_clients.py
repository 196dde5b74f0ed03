"""A single web process, beside more slow clients of each kind than it has request slots."""

import contextlib
import json
import signal
import socket
import urllib.error
import urllib.request

import pytest

from tests.support.installation import CHECKOUT, Installation
from tests.support.waiting import wait_for
from webhooks_admin.process import allow_every_file
from webhooks_admin.web.scheduling import SHARED_SLOTS_PER_TENANT

ROUTES = """
import itertools, os, threading
from pyramid.response import Response
from webhooks_admin.web.server import event_loop

event_loop.CLIENT_DEADLINE = float(os.environ.get("CLIENT_DEADLINE", event_loop.CLIENT_DEADLINE))

VIEWS = {
    "export": lambda request: Response(app_iter=itertools.repeat(b"row\\n" * 50_000)),
    "large": lambda request: Response(b"x" * (12 << 20)),
    "stuck": lambda request: (print("stuck", flush=True), threading.Event().wait()),
}

def includeme(config):
    for name, view in VIEWS.items():
        config.add_route(f"test.{name}", f"/test/{name}")
        config.add_view(view, route_name=f"test.{name}", permission="__no_permission_required__")
"""
PUBLISH = "POST /api/v1/tenants/acme/messages HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {key}\r\n"
BATCH = PUBLISH.replace("tenants/acme/messages", "messages/batch")
SLOW = {
    "nothing": "",
    "half a head": "GET /healthz HTTP/1.1\r\nHost: x\r\n",
    "half a short body": PUBLISH + "Content-Length: 100\r\n\r\n{{",
    "half a long body": PUBLISH + "Content-Length: 1000000\r\n\r\n{{",
    "half a chunked body": PUBLISH + "Transfer-Encoding: chunked\r\n\r\n5\r\n{{",
    "half a batch": BATCH + "Content-Length: 30000000\r\n\r\n{{",
    "half a form": "POST /login HTTP/1.1\r\nHost: x\r\nContent-Type: application/x-www-form-urlencoded\r\n"
    "Content-Length: 70000\r\n\r\nname=",
    "an unread export": "GET /test/export HTTP/1.1\r\nHost: x\r\n\r\n",
    "an unread answer": "GET /test/large HTTP/1.1\r\nHost: x\r\n\r\n",
    "no close": "GET /healthz HTTP/1.0\r\n\r\n",
}


class Site(contextlib.ExitStack):
    def __init__(self, directory, **env):
        super().__init__()
        self.installation = self.enter_context(Installation(directory))
        (directory / "routes.py").write_text(ROUTES)
        self.installation.cli("migrate")
        self.api = self.installation.api
        self.api.timeout = 20  # well short of the clients' deadline
        env = {"PYTHONPATH": f"{directory}:{CHECKOUT}", "WEBHOOKS_INCLUDES": "routes", **env}
        self.web = self.installation.start_web("--workers", 1, env=env)

    def connect(self, request):
        host, port = self.installation.listen.split(":")
        client = socket.create_connection((host, int(port)), timeout=60)
        client.sendall(request.format(key=self.installation.api_key).encode())
        return client


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")) as running:
        yield running


@pytest.mark.parametrize("kind", SLOW)
def test_slow_clients_hold_nobody_up(site, kind):
    with contextlib.ExitStack() as clients:
        for _ in range(16):
            clients.enter_context(site.connect(SLOW[kind]))
        for _ in range(3):
            assert site.api.publish()["id"]
            assert len(site.api.publish_many(2)) == 2
        with site.connect(SLOW["an unread export"]) as download:
            assert b" 200 " in download.recv(100)


def test_the_slowest_clients_make_room_when_every_connection_is_taken(site):
    allow_every_file()
    with contextlib.ExitStack() as clients:
        first, *_ = (clients.enter_context(site.connect(SLOW["half a head"])) for _ in range(1050))
        assert site.api.publish()["id"]
        assert first.recv(1) == b""


@pytest.mark.parametrize("chunked", [False, True])
def test_a_large_body_and_a_large_answer_arrive_whole_beside_a_large_body_that_lacks_its_last_byte(site, chunked):
    messages = [{"tenant": "acme", "event_type": "a", "payload": str(number) * 900_000} for number in range(6)]
    body = json.dumps({"messages": messages}).encode()
    with site.connect(f"{BATCH}Content-Length: 6000001\r\n\r\n" + " " * 6_000_000):
        for _ in range(2):
            last = site.api.post("/messages/batch", content=iter([body]) if chunked else body).json()["data"][-1]
            assert site.api.call("GET", f"/tenants/acme/messages/{last['id']}/payload") == messages[-1]["payload"]


@pytest.mark.parametrize(("key", "status"), [(None, 413), ("whk_unknown", 401)])
def test_a_client_that_reads_only_after_sending_a_huge_body_gets_its_refusal(site, key, status):
    headers = {"Authorization": f"Bearer {key or site.installation.api_key}"}
    request = urllib.request.Request(
        f"{site.installation.url}/api/v1/tenants/acme/messages", b" " * (12 << 20), headers
    )
    with pytest.raises(urllib.error.HTTPError) as refusal:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60)
    with refusal.value as answer:
        assert json.load(answer)["status"] == status


def test_a_refused_body_is_not_read_for_ever(site):
    with site.connect(f"{PUBLISH}Content-Length: {1 << 40}\r\n\r\n") as client, pytest.raises(ConnectionError):
        client.sendall(bytes(128 << 20))


def test_the_servers_own_refusals_are_problem_documents(site):
    for answer, status, code in [
        (site.api.get(f"/tenants/{'a' * 5000}/messages"), 414, "uri_too_long"),
        (site.api.get("/tenants", headers={"X-Long": "a" * 9000}), 431, "headers_too_large"),
    ]:
        assert answer.headers["Content-Type"] == "application/problem+json"
        assert (answer.status_code, answer.json()["code"]) == (status, code)
    with site.connect("GET /api/v1/tenants HTTP/1.1\r\nno colon\r\n\r\n") as client, client.makefile("rb") as reply:
        assert json.loads(reply.read().partition(b"\r\n\r\n")[2])["code"] == "bad_request"


def test_a_client_is_cut_off_at_its_deadline(tmp_path):
    with Site(tmp_path, CLIENT_DEADLINE="1") as site:
        [process] = site.web.family()[1:]
        for request in SLOW.values():
            site.enter_context(site.connect(request))
        site.api.publish()
        wait_for(lambda: {link.status for link in process.net_connections()} == {"LISTEN"}, "no connection", 30)
        assert "Traceback" not in site.web.log


def test_a_stop_finishes_a_request_under_way_and_does_not_wait_for_stalled_ones(tmp_path):
    body = b'{"event_type": "a", "payload": 1}'
    with Site(tmp_path) as site:
        for kind in ("nothing", "half a head", "an unread export"):
            site.enter_context(site.connect(SLOW[kind]))
        under_way = site.enter_context(site.connect(f"{PUBLISH}Content-Length: {len(body)}\r\n\r\n"))
        site.api.publish()
        site.web.send_signal(signal.SIGTERM)
        under_way.sendall(body)
        assert b" 202 " in under_way.recv(100)
        assert site.web.wait(timeout=25) == 0  # a request that is at work would get 30 s


def test_the_process_is_alive_while_requests_are_stuck_in_their_slots(tmp_path):
    with Site(tmp_path) as site:
        for _ in range(9):
            site.enter_context(site.connect("GET /test/stuck HTTP/1.1\r\nHost: x\r\n\r\n"))
        wait_for(lambda: site.web.log.count("stuck") == SHARED_SLOTS_PER_TENANT, "the slots to be taken")
        assert site.installation.web_answers()
        assert site.web.log.count("stuck") == SHARED_SLOTS_PER_TENANT
