"""An earlier release's code, taken from git, fills an installation. This code must show and finish all of it."""

import httpx
import pytest
import trustme
from standardwebhooks import Webhook

from benchmarks.releases import earlier_release
from tests.support.api import Api
from tests.support.network.certificates import identity
from tests.support.network.receiver import respond
from tests.support.waiting import wait_for

pytestmark = pytest.mark.chaos

FIRST, SECOND = "be713fe", "c68f9dd"


def fill(api, receiver, commit):
    """Return the ids of the endpoints by name. Each has a path of that name, and a tenant of its own."""
    oauth = {"token_url": receiver.url("/token"), "client_id": "shop", "client_secret": "the client's secret"}
    receiver.script("/token", respond(200, b'{"access_token": "the-access-token", "token_type": "Bearer"}'))
    kinds = {name: {} for name in ("working", "retrying", "paused", "disabled", "deleted", "gone")}
    kinds["working"] = {"headers": {"X-Token": "a header's value"}, "description": "Größe", "event_types": ["a.*"]}
    if commit == SECOND:
        kinds["retrying"] = {"ordered": True, "uid": "erp", "timeout": 5, "accepted_statuses": [409]}
        kinds["paused"] = {"filter": {"n": {"$gte": 0}}, "template": '{"number": {{ payload.n | tojson }}}'}
        kinds["disabled"] = {"oauth": oauth}
        kinds["secure"] = {"url": "https://127.0.0.1:9/never", "tls": identity(trustme.CA()), "event_types": ["b"]}
    receiver.script("/retrying", respond(503, "Später".encode()))
    receiver.script("/gone", respond(410))
    api.call("PUT", "/event-types/a.b", {"description": "A", "example": {"n": 1}, "schema": {"type": "object"}})
    ids = {}
    for name, fields in kinds.items():
        ids[name] = api.call("POST", f"/tenants/{name}/endpoints", {"url": receiver.url(f"/{name}?q=1"), **fields})[
            "id"
        ]

    def act(name, action, body=None):
        return api.call("POST", f"/tenants/{name}/endpoints/{ids[name]}/{action}", body)

    act("paused", "pause"), act("deleted", "pause"), act("disabled", "disable")
    act("working", "rotate-secret", {"grace": 86400})
    for name in kinds:
        for n in range(3):
            message = {"tenant": name, "event_type": "a.b", "payload": {"n": n, "ü": 1.5}, "idempotency_key": str(n)}
            labels = {"tags": ["Größe", str(n)], "ordering_key": "one"} if commit == SECOND else {}
            api.call("POST", "/messages/batch", {"messages": [message | labels]})
    api.call("DELETE", f"/tenants/deleted/endpoints/{ids['deleted']}")
    act("working", "test", {})
    wait_for(lambda: {each["status"] for each in api.deliveries("working")} == {"succeeded"}, "the successes")
    api.call("POST", f"/tenants/working/deliveries/{api.deliveries('working')[-1]['id']}/redeliver")
    receiver.wait_for(5, "/working")
    wait_for(lambda: api.deliveries("retrying")[-1]["status"] == "retrying", "a retry")
    wait_for(lambda: api.deliveries("gone", status="failed"), "a failure")
    return ids


def everything(api):
    """Return the answer of each route that reads."""
    found = {path: api.every(path) for path in ("/tenants", "/event-types")}
    for tenant in (each["id"] for each in found["/tenants"]):
        base = f"/tenants/{tenant}"
        for kind, part in ("endpoints", "secret"), ("messages", "payload"), ("deliveries", "attempts"):
            found[f"{base}/{kind}"] = api.every(f"{base}/{kind}")
            for path in (f"{base}/{kind}/{each['id']}" for each in found[f"{base}/{kind}"]):
                answer = api.get(f"{path}/{part}").raise_for_status()
                found[path] = api.call("GET", path)
                found[f"{path}/{part}"] = answer.content if part == "payload" else answer.json()
    return found


def differences(old, new, place=""):
    """Yield what `new` has lost or changed. It may have more fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old:
            yield from differences(old[key], new.get(key, "missing"), f"{place} {key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{place} {index}")
    elif old != new:
        yield f"{place}: {old!r} became {new!r}"


@pytest.mark.parametrize("commit", [FIRST, SECOND])
def test_what_an_earlier_release_stored_opens_whole(install, backend, commit, receiver, tmp_path):
    installation = install(backend, retry_schedule="1h")
    old = earlier_release(commit, tmp_path).environment
    installation.cli("migrate", env=old)
    key = installation.cli("api-key", "create", "shop", env=old).stdout.strip()
    installation.cli("operator", "create", "ada", "--password-stdin", stdin="a password for tests", env=old)
    web, worker = installation.start_web("--workers", 1, env=old), installation.start_worker(env=old)
    with Api(installation.url, key) as api:
        ids = fill(api, receiver, commit)
        link = api.call("POST", "/tenants/working/portal-links", {})["url"]
        worker.stop()
        api.publish({"n": 3}, "a.b", "working")  # Its job stays in the old release's queue.
        before = everything(api)
        web.stop()

        installation.cli("migrate")
        installation.start_web("--workers", 1)

        assert len(before) > 100
        assert list(differences(before, everything(api))) == []
        with httpx.Client(base_url=installation.url, trust_env=False, follow_redirects=True) as browser:
            assert "Größe" in browser.get(link).raise_for_status().text
        assert "ada" in installation.cli("operator", "list").stdout
        repeat = {"tenant": "working", "event_type": "a.b", "payload": {"n": 0, "ü": 1.5}, "idempotency_key": "0"}
        [repeated] = api.call("POST", "/messages/batch", {"messages": [repeat]})["data"]
        assert repeated["id"] == before["/tenants/working/messages"][-1]["id"]

        receiver.requests.clear()
        receiver.script("/retrying", respond(200))
        installation.start_worker()
        for name, action, body in [
            ("retrying", "retry-now", None),
            ("paused", "resume", None),
            ("disabled", "enable", None),
            ("disabled", "redeliver-failed", {"since": "1d", "include_cancelled": True}),
        ]:
            api.call("POST", f"/tenants/{name}/endpoints/{ids[name]}/{action}", body)
        for name, count in {"working": 1, "retrying": 3, "paused": 3, "disabled": 3}.items():
            for delivery in api.deliveries(name):
                api.wait_for_status(delivery["id"], "succeeded", name)
            secret = before[f"/tenants/{name}/endpoints/{ids[name]}/secret"]["secret"]
            verified = [Webhook(secret).verify(each.body, each.headers) for each in receiver.received(f"/{name}")]
            assert len(verified) == count
    assert receiver.received("/working")[0].headers["x-token"] == "a header's value"
    if commit == SECOND:
        assert [each.json()["n"] for each in receiver.received("/retrying")] == [0, 1, 2]
        assert sorted(each.json()["number"] for each in receiver.received("/paused")) == [0, 1, 2]
        assert receiver.received("/disabled")[0].headers["authorization"] == "Bearer the-access-token"
