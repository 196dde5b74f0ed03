"""One web process, in which one tenant's costly requests are held up for as long as a test likes."""

import contextlib
import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.installation import CHECKOUT, Installation
from tests.support.waiting import wait_for
from webhooks_admin.process import allow_every_file
from webhooks_admin.web.scheduling import SHARED_SLOTS_PER_TENANT

# While the file `hold` exists, previews and the pauses between chunks do not end. The real work follows.
HOLDING = """
import os, tempfile, time, types
from pyramid.response import Response
from webhooks_admin import request_slots
from webhooks_admin.recovery import bulk_redelivery

tempfile.tempdir = "/no/such/folder"  # as on a read-only root without /tmp

def hold(what):
    os.write(1, f"<{what}>\\n".encode())
    while os.path.exists("hold"):
        time.sleep(0.02)

def long_poll(request):
    with request_slots.release_request_slot():
        os.write(1, b"<polling>\\n")
        request.caller_gone.wait()
    os.write(1, b"<gone>\\n")
    return Response()

preview = bulk_redelivery.preview
bulk_redelivery.preview = lambda *arguments, **options: hold("preview") or preview(*arguments, **options)
request_slots.time = types.SimpleNamespace(sleep=lambda seconds: hold("pause"))

def includeme(config):
    config.add_route("test.poll", "/test/poll")
    config.add_view(long_poll, route_name="test.poll", permission="__no_permission_required__")
"""
DRY_RUN = {"since": "2020-01-01", "dry_run": True}


@pytest.fixture
def site(tmp_path):
    with Installation(tmp_path) as installation:
        (tmp_path / "holding.py").write_text(HOLDING)
        installation.cli("migrate")
        installation.api.timeout = 30
        env = {"PYTHONPATH": f"{tmp_path}:{CHECKOUT}", "WEBHOOKS_INCLUDES": "holding"}
        installation.start_web("--workers", 1, env=env)
        yield installation


@contextlib.contextmanager
def holding(site):
    (site.directory / "hold").touch()
    try:
        yield
    finally:
        (site.directory / "hold").unlink()


def endpoint_of(site, tenant, **fields):
    return f"/tenants/{tenant}/endpoints/{site.api.create_endpoint('http://127.0.0.1:1/', tenant, **fields)['id']}"


def send(site, method, path, body=None):
    """Send a request, and return its socket without reading the answer."""
    host, port = site.listen.split(":")
    client, content = socket.create_connection((host, int(port)), timeout=60), json.dumps(body).encode()
    head = f"{method} {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {site.api_key}\r\n"
    client.sendall(f"{head}Content-Length: {len(content)}\r\n\r\n".encode() + content)
    return client


def threads_of(site):
    return site.web.family()[1].num_threads()


def assert_others_are_served(site):
    for tenant in ("noisy", "other"):
        assert site.api.publish(tenant=tenant)["id"]
        assert len(site.api.publish_many(2, tenant=tenant)) == 2
    assert site.api.get(f"{site.url}/readyz").status_code == 200
    assert site.api.call("GET", "/tenants/other/messages")["data"]


def test_one_tenants_previews_hold_up_neither_publishing_nor_the_probes_nor_other_tenants(site):
    path = f"{endpoint_of(site, 'noisy')}/replay"
    with ThreadPoolExecutor(16) as pool, holding(site):
        previews = [pool.submit(site.api.call, "POST", path, DRY_RUN) for _ in range(16)]
        wait_for(lambda: threads_of(site) > 16, "every preview to arrive")
        assert_others_are_served(site)
        assert site.web.log.count("<preview>") == SHARED_SLOTS_PER_TENANT
    assert all(preview.result() for preview in previews)


def test_publishing_and_the_probes_go_on_while_many_tenants_use_every_shared_slot(site):
    paths = [f"/api/v1{endpoint_of(site, f'tenant-{number}')}/replay" for number in range(16)]
    with contextlib.ExitStack() as clients, holding(site):
        for path in paths:
            clients.enter_context(send(site, "POST", path, DRY_RUN))
        wait_for(lambda: threads_of(site) > 16, "every preview to arrive")
        assert site.api.publish()["id"]
        assert site.api.publish_many(1)
        assert site.api.get(f"{site.url}/readyz").status_code == 200


def test_waiting_previews_whose_callers_have_gone_are_never_made(site):
    path = f"{endpoint_of(site, 'noisy')}/replay"
    with holding(site), contextlib.ExitStack() as clients:
        sockets = [clients.enter_context(send(site, "POST", f"/api/v1{path}", DRY_RUN)) for _ in range(16)]
        wait_for(lambda: site.web.log.count("<preview>") == SHARED_SLOTS_PER_TENANT, "the first previews")
        for client in sockets:
            client.shutdown(socket.SHUT_WR)
        process = site.web.family()[1]
        wait_for(lambda: len(process.net_connections()) == 1 + SHARED_SLOTS_PER_TENANT, "the others to be dropped")
    site.api.call("POST", path, DRY_RUN)
    assert site.web.log.count("<preview>") == SHARED_SLOTS_PER_TENANT + 1
    assert "Traceback" not in site.web.log


def test_a_tenant_with_too_many_waiting_requests_is_told_to_try_again(site):
    path = f"{endpoint_of(site, 'noisy')}/replay"
    with holding(site), contextlib.ExitStack() as clients:
        for _ in range(300):
            clients.enter_context(send(site, "POST", f"/api/v1{path}", DRY_RUN))
        wait_for(lambda: len(site.web.family()[1].net_connections()) > 300, "every preview to arrive")
        refusal = site.api.get("/tenants/noisy/messages")
        assert (refusal.status_code, refusal.headers["Retry-After"]) == (503, "5")
        assert "Too many of your requests" in refusal.json()["detail"]
        assert_others_are_served(site)


def test_a_disable_form_that_is_sent_eight_times_waits_without_a_slot(site):
    endpoint_id = endpoint_of(site, "noisy").rpartition("/")[2]
    site.api.publish_many(3000, tenant="noisy")
    link = site.api.call("POST", "/tenants/noisy/portal-links", {})["url"]
    with httpx.Client(base_url=site.url, trust_env=False, verify=False, timeout=60) as browser:
        page = f"{browser.get(link).headers['Location']}/{endpoint_id}"
        form = dict(re.findall(r'name="(csrf_token|form_id)" value="(.*?)"', browser.get(page).text))
        with ThreadPoolExecutor(8) as pool, holding(site):
            answers = [pool.submit(browser.post, f"{page}/disable", data=form) for _ in range(8)]
            wait_for(lambda: "<pause>" in site.web.log and threads_of(site) > 8, "the first chunk and the repeats")
            assert_others_are_served(site)
            assert browser.get(page).status_code == 200
            assert not any(answer.done() for answer in answers)
    assert [answer.result().status_code for answer in answers] == [303] * 8
    assert site.api.call("GET", "/tenants/noisy/deliveries", status="pending")["data"] == []


def test_a_filter_check_whose_caller_has_gone_is_ended(site):
    for number in range(10):
        endpoint_of(site, "noisy", filter={"$or": [{"a": {"$eq": f"{number}-{each}"}} for each in range(20)]})
    messages = [{"tenant": "noisy", "event_type": "a", "payload": {"a": [0] * 300_000}}] * 20
    with send(site, "POST", "/api/v1/messages/batch", {"messages": messages}):
        wait_for(lambda: len(site.web.family()) == 3, "the helper process")
    wait_for(lambda: len(site.web.family()) == 2, "the helper process to be ended")
    assert site.api.call("GET", "/tenants/noisy/messages")["data"] == []
    assert "Traceback" not in site.web.log


def test_hundreds_of_long_polls_wait_without_a_slot_and_end_when_their_callers_go(site):
    allow_every_file()
    with contextlib.ExitStack() as clients:
        for count in range(1, 501):
            clients.enter_context(send(site, "GET", "/test/poll"))
            if count % 100 == 0:
                wait_for(lambda count=count: site.web.log.count("<polling>") == count, "the polls to wait")
        assert_others_are_served(site)
    wait_for(lambda: site.web.log.count("<gone>") + site.web.log.count("Traceback") == 500, "the polls to end")
    assert "Traceback" not in site.web.log


def test_long_bodies_and_forms_need_no_folder_for_temporary_files(site):
    assert len(site.api.publish_many(6, payload="x" * 900_000)) == 6
    answer = httpx.post(f"{site.url}/login", data={"name": "x" * 60_000}, trust_env=False, verify=False, timeout=60)
    assert "This form is out of date" in answer.text
