"""Waiting for a TLS context, a template or a name lookup uses neither an attempt nor the attempt's deadline."""

import asyncio
import shutil
import ssl
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import Future
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
from sqlalchemy import func, select

from tests.engine.test_sender import attempts, sending
from tests.support.network.certificates import identity
from tests.support.network.receiver import respond
from tests.support.waiting import wait_for
from webhooks_admin.db.models import Attempt
from webhooks_admin.endpoints import creating
from webhooks_admin.publishing import publisher
from webhooks_admin.sending import attempt
from webhooks_admin.sending.transport import tls
from webhooks_admin.settings import schema

pytest_plugins = ["tests.support.network.wire"]
pytestmark = pytest.mark.parametrize("backend", ["sqlite"])

NOT_SIMPLE = "{{ 1 + 1 }}"


def may_wait(wire, claim, seconds):
    """Return the claim with an expiry that leaves `seconds` for preparing its request."""
    spare = timedelta(seconds=seconds + attempt._TO_RECORD)
    return replace(claim, expires_at=wire.store.clock() + wire.store.settings.total_timeout + spare)


def with_host(claim, tenant, host, port=80):
    return replace(claim, target=claim.target._replace(tenant=tenant, url=f"http://{host}:{port}/"))


def error_codes(store):
    with store.read() as tx:
        return dict(tx.execute(select(Attempt.error_code, func.count()).group_by(Attempt.error_code)).all())


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


# TLS contexts.


@pytest.fixture
def held_builds(monkeypatch):
    """No context of an endpoint is finished until the event is set."""

    def load_identity(*arguments, original=tls.load_identity):
        assert release.wait(60)
        original(*arguments)

    release = threading.Event()
    monkeypatch.setattr(tls, "load_identity", load_identity)
    yield release
    release.set()


def test_one_message_reaches_a_thousand_endpoints_with_their_own_certificates(
    make_store, tls_receiver, authority, ca_bundle
):
    store = make_store(clock=None, ca_bundle=ca_bundle, max_attempts=1)
    with store.write() as tx:
        for number in range(1000):
            creating.create_endpoint(tx, "acme", url=tls_receiver.url(), tls=identity(authority, f"shop{number}"))
    with sending(store):
        with store.write() as tx:
            publisher.publish_batch(tx, [publisher.NewMessage("acme", "a", b"1")])
        wait_for(lambda: sum(error_codes(store).values()) == 1000, "every attempt", 120)
    assert error_codes(store) == {None: 1000}


def test_an_endpoints_context_loads_only_the_root_that_it_needs(make_wire, tls_receiver, authority, ca_bundle):
    wire = make_wire(ca_bundle=ca_bundle)
    assert wire.send(tls_receiver.url(), tls=identity(authority)).accepted
    [context] = wire._transport._connector.contexts._own.values()
    assert context.get_ca_certs(binary_form=True) == [ssl.PEM_cert_to_DER_cert(Path(ca_bundle).read_text())]


def test_the_systems_roots_are_trusted_beside_a_client_certificate(
    make_wire, tls_receiver, authority, ca_bundle, monkeypatch
):
    monkeypatch.setenv("SSL_CERT_FILE", str(ca_bundle))
    assert make_wire().send(tls_receiver.url(), tls=identity(authority)).accepted


def test_the_roots_are_trusted_after_their_directory_was_cleaned_away(
    make_wire, tls_receiver, authority, ca_bundle, tmp_path, monkeypatch
):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    wire = make_wire(ca_bundle=ca_bundle)
    for _ in range(2):
        assert wire.send(tls_receiver.url(), tls=identity(authority)).accepted
        [directory] = temporary.iterdir()
        shutil.rmtree(directory)


def test_the_roots_are_trusted_without_a_temporary_directory(
    make_wire, tls_receiver, authority, ca_bundle, monkeypatch, caplog
):
    def read_only(**_):
        raise PermissionError

    wire = make_wire(ca_bundle=ca_bundle)
    monkeypatch.setattr(tempfile, "mkdtemp", read_only)
    assert all(wire.send(tls_receiver.url(), tls=identity(authority)).accepted for _ in range(2))
    assert caplog.text.count("Is TMPDIR writable?") == 1


@pytest.mark.parametrize("with_oauth", [False, True])
def test_building_a_context_is_outside_the_deadline_and_the_duration(
    make_wire, tls_receiver, authority, ca_bundle, held_builds, with_oauth
):
    token_url = tls_receiver.script("/token", respond(200, '{"access_token": "t"}'))
    oauth = {"token_url": token_url, "client_id": "a", "client_secret": "b"} if with_oauth else None
    wire = make_wire(ca_bundle=ca_bundle, total_timeout=2)
    claim = wire.claim(wire.save(tls_receiver.url(), tls=identity(authority), oauth=oauth))
    threading.Timer(2.5, held_builds.set).start()
    result = wire.run(wire.result_of(claim))
    assert (result.outcome.accepted, result.duration_ms <= 2000) == (True, True)


def test_a_claim_that_waits_too_long_for_its_context_is_given_back_and_the_context_is_kept(
    make_wire, tls_receiver, authority, ca_bundle, held_builds
):
    wire = make_wire(ca_bundle=ca_bundle)
    endpoint_id = wire.save(tls_receiver.url(), tls=identity(authority))
    assert not wire.run(wire.result_of(may_wait(wire, wire.claim(endpoint_id), 0.05))).started
    assert tls_receiver.connections == 0
    held_builds.set()
    wire.run(until(lambda: wire._transport._connector.contexts._own))
    held_builds.clear()
    assert wire.deliver(endpoint_id).accepted


# Templates.


def test_slow_templates_on_five_endpoints_fail_no_attempt_and_are_rendered_once(make_store, receiver, monkeypatch):
    def run(task, original=attempt.renderer._run):
        rendered.append(task)
        time.sleep(0.13)
        return original(task)

    def not_started(claim, original=attempt.Result.not_started):
        given_back.append(claim)
        return original(claim)

    store, rendered, given_back = make_store(clock=None, max_attempts=1, disable_after=0), [], []
    with store.write() as tx:
        for _ in range(5):
            creating.create_endpoint(tx, "acme", url=receiver.url(), template=NOT_SIMPLE)
    # A claim may wait one second for its template, and the backlog takes five.
    monkeypatch.setattr(schema, "_CLAIM_MARGIN", timedelta(seconds=attempt._TO_RECORD + attempt._TO_RENDER + 1))
    monkeypatch.setattr(attempt.renderer, "_run", run)
    monkeypatch.setattr(attempt.Result, "not_started", not_started)
    with sending(store):
        with store.write() as tx:
            publisher.publish_batch(tx, [publisher.NewMessage("acme", "a", b"1")] * 8)
        wait_for(lambda: len(attempts(store)) == 40, "every attempt", 120)
    assert (error_codes(store), len(rendered), len(receiver.requests)) == ({None: 40}, 40, 40)
    assert given_back


def test_a_template_that_was_not_started_in_time_is_withdrawn_and_its_claim_given_back(wire, monkeypatch):
    claim, queued = wire.claim(wire.save("http://127.0.0.1/", template=NOT_SIMPLE)), Future()
    monkeypatch.setattr(attempt.renderer, "submit", lambda *_: queued)
    result = wire.run(wire.result_of(may_wait(wire, claim, attempt._TO_RENDER + 0.01)))
    assert (result.started, queued.cancelled()) == (False, True)


def test_a_template_that_was_started_and_does_not_finish_is_an_error_on_the_sending_side(wire, monkeypatch):
    claim, running = wire.claim(wire.save("http://127.0.0.1/", template=NOT_SIMPLE)), Future()
    running.set_running_or_notify_cancel()
    monkeypatch.setattr(attempt, "_TO_RENDER", 0.01)
    monkeypatch.setattr(attempt.renderer, "submit", lambda *_: running)
    result = wire.run(wire.result_of(may_wait(wire, claim, 0.02)))
    assert (result.started, result.outcome.error_code, result.outcome.is_sending_side_error) == (
        True,
        "unexpected",
        True,
    )


# Name lookups.


@pytest.fixture
def slow_names(network):
    """`slow_names(wire, tenant, count)` returns claims whose lookups end without an address once `answer` is set."""

    def claims(wire, tenant, count):
        async def look_up():
            claims.under_way[tenant] += 1
            claims.most = max(claims.most, claims.under_way.total())
            await claims.answer.wait()
            claims.under_way[tenant] -= 1
            return []

        hosts, claim = [f"{tenant}{number}.test" for number in range(count)], wire.claim(wire.save("http://a.test/"))
        network.hosts |= dict.fromkeys(hosts, look_up)
        return [with_host(claim, tenant, host) for host in hosts]

    claims.answer, claims.under_way, claims.most = asyncio.Event(), Counter(), 0
    return claims


def test_three_thousand_slow_names_take_half_of_the_lookups_and_delay_no_other_tenant(
    wire, network, receiver, slow_names
):
    async def run():
        waiting = asyncio.gather(*map(wire.attempt, slow))
        await until(lambda: slow_names.under_way["hog"] >= 128)
        # The last of the slow names still waits for a lookup, which must not hold up another tenant with that name.
        network.serve(receiver, "hog2999.test")
        for host in ("localhost", "hog2999.test"):
            assert (await wire.attempt(with_host(slow[0], "other", host, receiver.port))).accepted
        assert slow_names.under_way == {"hog": 128}
        slow_names.answer.set()
        return await waiting

    slow = slow_names(wire, "hog", 3000)
    assert Counter(outcome.error_code for outcome in wire.run(run())[:-1]) == {"unresolved": 2999}
    assert slow_names.most == 128


def test_all_tenants_together_have_at_most_256_lookups_under_way(wire, slow_names):
    async def run():
        waiting = asyncio.gather(*map(wire.attempt, slow))
        await until(lambda: slow_names.under_way.total() >= 256)
        slow_names.answer.set()
        return await waiting

    slow = [claim for tenant in "abcd" for claim in slow_names(wire, tenant, 100)]
    assert {outcome.error_code for outcome in wire.run(run())} == {"unresolved"}
    assert slow_names.most == 256


@pytest.mark.parametrize("needed_by", ["url", "redirect", "token_url"])
def test_waiting_to_start_a_lookup_is_outside_the_deadline_and_ends_by_giving_the_claim_back(
    make_wire, network, receiver, slow_names, needed_by
):
    async def run():
        # These attempts time out, but their lookups are still under way.
        assert {outcome.error_code for outcome in await asyncio.gather(*map(wire.attempt, slow))} == {"timeout"}
        waiting = asyncio.create_task(wire.result_of(patient))
        assert not (await wire.result_of(may_wait(wire, impatient, 1.5))).started
        assert "localhost" not in network.lookups
        slow_names.answer.set()
        return await waiting

    wire, named = make_wire(total_timeout=1, max_redirects=1), receiver.url("/named", "localhost")
    receiver.script("/named", respond(200, '{"access_token": "t"}'))
    fields = {
        "url": {"url": named},
        "redirect": {"url": receiver.script("/moved", respond(307, headers={"Location": named}))},
        "token_url": {"url": receiver.url(), "oauth": {"token_url": named, "client_id": "a", "client_secret": "b"}},
    }
    endpoint_id, slow = wire.save(**fields[needed_by]), slow_names(wire, "acme", 128)
    patient, impatient = wire.claim(endpoint_id), wire.claim(endpoint_id)
    result = wire.run(run())
    assert (result.outcome.accepted, result.duration_ms <= 1100) == (True, True)


@pytest.mark.parametrize("waiting_for", ["a lookup", "its template", "its TLS context"])
def test_a_request_that_waited_in_the_worker_is_not_sent_once_its_claim_is_withdrawn(
    wire, receiver, authority, slow_names, held_builds, monkeypatch, waiting_for
):
    async def run():
        others = asyncio.gather(*map(wire.attempt, slow))
        await until(lambda: slow_names.under_way["acme"] >= 128)
        waiting = asyncio.create_task(wire.result_of(claim))
        await asyncio.sleep(0.05)
        wire._attempt_runner.give_back_unsent()
        slow_names.answer.set(), held_builds.set(), rendering.set_result(b"{}")
        await others
        return await waiting

    fields = {
        "a lookup": {"url": receiver.url("/", "localhost")},
        "its template": {"url": receiver.url(), "template": NOT_SIMPLE},
        "its TLS context": {"url": f"https://127.0.0.1:{receiver.port}/", "tls": identity(authority)},
    }
    claim, slow, rendering = wire.claim(wire.save(**fields[waiting_for])), slow_names(wire, "acme", 128), Future()
    monkeypatch.setattr(attempt.renderer, "submit", lambda *_: rendering)
    assert (wire.run(run()).started, receiver.requests) == (False, [])
