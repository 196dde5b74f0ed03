"""Pull endpoints in the API, and the two routes of their consumers."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.waiting import wait_for
from webhooks_admin.access import api_keys
from webhooks_admin.db.models import AuditEntry
from webhooks_admin.pulling import leasing, waiting

on_sqlite = pytest.mark.parametrize("backend", ["sqlite"])


def add(api, **fields):
    return api.post("endpoints", {"kind": "pull", **fields}, 201)


def call(api, token, route="messages", status=200, **body):
    return api.app.post_json(f"/pull/{route}", body, headers={"Authorization": f"Bearer {token}"}, status=status)


def test_a_message_is_pulled_and_its_result_becomes_an_attempt(api, engine):
    endpoint = add(api, template='{"n": {{ payload | tojson }}}')
    token, message = endpoint["pull_token"], api.publish(7)
    assert (endpoint["kind"], endpoint["url"], token[:4]) == ("pull", None, "whp_")
    assert engine.endpoint(endpoint["id"]).pull_token_hash == api_keys.hash_token(token)
    assert "pull_token" not in api.get(f"endpoints/{endpoint['id']}")

    [item] = call(api, token).json["data"]
    results = [{"receipt": item["receipt"], "excerpt": "thanks"}, {"receipt": "nonsense"}]

    assert (item["message_id"], item["event_type"], item["body"]) == (message["id"], "invoice.paid", '{"n": 7}')
    assert call(api, token, "results", results=results).json == {"recorded": 1, "stale": 1}
    [attempt] = api.get(f"deliveries/{message['deliveries'][0]['id']}/attempts")["data"]
    assert (attempt["status_code"], attempt["response_excerpt"], attempt["url"]) == (200, "thanks", None)


@on_sqlite
def test_fields_that_need_a_request_are_refused_and_the_kind_never_changes(api):
    pulled, pushed = add(api, uid="laptop", url=None, tls=None), api.add_endpoint()
    oauth = {"token_url": "https://example.com/token", "client_id": "a", "client_secret": "b"}
    for field, value in {"url": pushed["url"], "signing": "rfc9421", "tls": {"ca": "x"}, "oauth": oauth}.items():
        assert api.post("endpoints", {"kind": "pull", field: value}, 422)["field"] == field
        assert api.call("PATCH", "endpoints/laptop", {field: value}, 422)["field"] == field

    assert api.post("endpoints", {"kind": "poll"}, 422)["field"] == "kind"
    assert api.post("endpoints", {"kind": "push"}, 422)["field"] == "url"
    assert api.call("PUT", "endpoints/laptop", {"kind": "push", "url": pushed["url"]}, 422)["field"] == "kind"
    assert api.call("PATCH", f"endpoints/{pushed['id']}", {"kind": "pull"}, 422)["field"] == "kind"
    changed = api.call("PUT", "endpoints/laptop", {"kind": " Pull", "url": None, "description": "Mine"})
    assert (changed["id"], changed["description"], "pull_token" in changed) == (pulled["id"], "Mine", False)
    assert (pushed["kind"], "pull_token" in pushed) == ("push", False)
    assert call(api, api.call("PUT", "endpoints/new", {"kind": "pull"}, 201)["pull_token"]).json == {"data": []}
    assert api.with_key(scope="read").get("endpoints/laptop")["url"] is None


@on_sqlite
def test_a_value_out_of_range_is_refused_and_leases_nothing(api, engine):
    token, delivery_id = add(api)["pull_token"], api.publish()["deliveries"][0]["id"]
    for field, values in {"limit": (0, 101, "many"), "wait": (-1, 31, "nan"), "lease": (0, 601), "other": (1,)}.items():
        assert [call(api, token, status=422, **{field: value}).json["field"] for value in values] == [field] * len(
            values
        )
    for results in ([{"receipt": "a"}] * 101, [{}], [{"receipt": "a", "status_code": 600}], None):
        assert call(api, token, "results", 422, results=results).json["field"].startswith("results")
    assert engine.state(delivery_id) == ("pending", 0)


def test_a_token_ends_when_it_is_rotated_or_its_endpoint_or_tenant_goes(api, engine):
    endpoint, once = add(api), {"Idempotency-Key": "once"}
    old, rotate = endpoint["pull_token"], f"endpoints/{endpoint['id']}/rotate-pull-token"
    api.publish()
    [item] = call(api, old).json["data"]

    new = api.post(rotate, headers=once)["pull_token"]

    assert api.post(rotate, headers=once) == {"pull_token": new}
    for wrong in (old, "", api.key, new[:-1], new[:-48] + "0" * 48):
        assert call(api, wrong, status=401).json["code"] == "unauthorized"
    assert call(api, new, "results", results=[{"receipt": item["receipt"]}]).json["recorded"] == 1
    assert [each.action for each in engine.rows(AuditEntry)].count("pull_token.rotated") == 1
    assert (
        api.post(f"endpoints/{api.add_endpoint()['id']}/rotate-pull-token", status=409)["code"] == "not_a_pull_endpoint"
    )

    api.call("DELETE", f"endpoints/{endpoint['id']}", status=204)
    last = add(api)["pull_token"]
    engine.clock.advance(2)
    call(api, new, status=401)
    call(api, last)
    api.call("DELETE", "/tenants/acme", status=202)
    call(api, last, status=401)


@on_sqlite
def test_the_time_of_a_pull_is_stored_once_a_minute(api, engine):
    endpoint, stored = add(api), []
    for seconds in (0, 50, 11):
        engine.clock.advance(seconds)
        call(api, endpoint["pull_token"])
        stored.append(engine.endpoint(endpoint["id"]).last_pulled_at)
    assert stored[0] == stored[1] < stored[2]


@on_sqlite
def test_a_waiting_pull_blocks_no_other_call_and_gets_nothing_once_its_token_is_replaced(api, monkeypatch):
    monkeypatch.setattr(waiting, "MAX_PER_ENDPOINT", 1)
    endpoint = add(api)
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(call, api, endpoint["pull_token"], status=401, wait=30)
        wait_for(lambda: len(api.app.app.registry.waiting_pulls), "the pull waits")

        refused = call(api, endpoint["pull_token"], status=429, wait=30)
        assert (refused.json["code"], refused.headers["Retry-After"]) == ("rate_limited", "5")
        assert call(api, endpoint["pull_token"]).json == {"data": []}

        token = api.post(f"endpoints/{endpoint['id']}/rotate-pull-token")["pull_token"]
        api.publish()
        answer.result()
    assert len(call(api, token).json["data"]) == 1


def test_an_idle_consumers_next_pull_waits_without_looking_and_misses_nothing(api, engine, monkeypatch):
    token, tries = add(api)["pull_token"], []
    call(api, token)
    engine.clock.advance(30)
    monkeypatch.setattr(leasing, "pull", lambda *given, pull=leasing.pull: tries.append(1) or pull(*given))
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(call, api, token, wait=30)
        wait_for(lambda: len(api.app.app.registry.waiting_pulls), "the pull waits")
        assert tries == []
        first, second = api.publish(), api.publish()
        got = [each["message_id"] for each in answer.result().json["data"]]
    third = api.publish()
    engine.clock.advance(30)
    api.app.app.registry.waiting_pulls.close()  # so that only a pull that looks for itself gets anything
    got += [each["message_id"] for each in call(api, token, wait=30).json["data"]]
    assert got == [first["id"], second["id"], third["id"]]


@on_sqlite
def test_the_description_gives_the_routes_their_own_credential_and_refusals(api):
    paths = api.app.get("/api/v1/openapi.json").json["paths"]
    assert [paths[f"/pull/{route}"]["post"]["security"] for route in ("messages", "results")] == [
        [{"pullToken": []}]
    ] * 2
    assert list(paths["/pull/messages"]["post"]["responses"]) == ["200", "400", "401", "413", "422", "429", "503"]
