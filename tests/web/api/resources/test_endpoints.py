from base64 import b64encode

from tests.support.engine import reply
from tests.support.network.certificates import ca_of, identity
from webhooks_admin.access import audit_log

OWN_SECRET = "whsec_" + b64encode(b"sixteen bytes at least").decode()


def test_secrets_are_shown_at_creation_and_masked_ever_after(api):
    created = api.add_endpoint(url="http://user:hunter2@127.0.0.1/hook", headers={"X-Token": "hunter2"})
    assert created.pop("secret").startswith("whsec_")
    assert created == {
        "id": created["id"],
        "uid": None,
        "tenant": "acme",
        "kind": "push",
        "url": "http://***@127.0.0.1/hook",
        "description": "",
        "event_types": [],
        "headers": {"X-Token": "***"},
        "signing": "standard",
        "key_id": None,
        "signature_header": None,
        "rate_limit_per_minute": None,
        "ordered": False,
        "filter": None,
        "template": None,
        "timeout": None,
        "accepted_statuses": [],
        "tls": None,
        "oauth": None,
        "enabled": True,
        "paused": False,
        "disabled_reason": None,
        "breaker_open": False,
        "consecutive_failures": 0,
        "created_at": created["created_at"],
    }
    assert api.get(f"endpoints/{created['id']}") == created
    assert api.get("endpoints") == {"data": [created], "next_cursor": None}


def test_an_ed25519_endpoint_shows_only_its_public_key(api):
    created = api.add_endpoint(signing="ed25519")
    assert "secret" not in created
    assert api.get(f"endpoints/{created['id']}/secret") == {"public_key": created["public_key"]}


def test_reading_a_secret_is_logged_under_the_keys_name(api):
    endpoint_id = api.add_endpoint(secret=OWN_SECRET)["id"]
    response = api.send("GET", f"endpoints/{endpoint_id}/secret")
    assert (response.json, response.headers["Cache-Control"]) == ({"secret": OWN_SECRET}, "no-store")
    with api.store.read() as tx:
        latest = audit_log.list_entries(tx, "acme", endpoint_id).items[0]
    assert (latest.action, latest.channel, latest.actor) == ("secret.revealed", "api", "billing")


def test_a_change_keeps_what_it_leaves_out_and_null_empties(api):
    fields = {"description": "Billing", "event_types": ["a"], "headers": {"a": "b"}, "rate_limit_per_minute": 5}
    path = f"endpoints/{api.add_endpoint(**fields)['id']}"
    before = api.get(path)
    assert api.call("PATCH", path, {"url": "http://127.0.0.1/new"}) == {**before, "url": "http://127.0.0.1/new"}
    emptied = api.call("PATCH", path, dict.fromkeys([*fields, "signing", "secret", "key_id"]))
    assert [emptied[name] for name in [*fields, "signing"]] == ["", [], {}, None, "standard"]


def test_null_for_every_option_creates_the_same_endpoint_as_leaving_them_out(api):
    options = ("description", "event_types", "headers", "signing", "secret", "key_id", "rate_limit_per_minute")
    plain, nulls = api.add_endpoint(), api.add_endpoint(**dict.fromkeys(options))
    assert nulls == {**plain, **{name: nulls[name] for name in ("id", "created_at", "secret")}}


def test_fields_as_people_type_them_give_the_clean_endpoint(api):
    typed = api.add_endpoint(
        url=" http://127.0.0.1/hook\n",
        event_types=[" invoice.* ", "", "invoice.*"],
        signing="Standard ",
        secret=f" {OWN_SECRET.rstrip('=')}\n",
        rate_limit_per_minute="60",
    )
    clean = api.add_endpoint(event_types=["invoice.*"], secret=OWN_SECRET, rate_limit_per_minute=60)
    assert typed == {**clean, "id": typed["id"], "created_at": typed["created_at"]}
    assert api.get(f"endpoints/%20{typed['id'].upper()}%20/")["id"] == typed["id"]


def test_a_bad_field_is_refused_by_name_and_saves_nothing(api):
    endpoint_id = api.add_endpoint()["id"]
    before = api.get("endpoints")
    for name, value in [
        ("url", "example.com/hook"),
        ("url", "https://10.0.0.1/"),
        ("url", None),
        ("url", "https://example.com/" + "x" * 4096),
        ("description", "a\x00b"),
        ("description", "\ud83d"),
        ("event_types", "invoice.paid"),
        ("event_types", ["invoice.paid, invoice.sent"]),
        ("headers", {"Webhook-Id": "1"}),
        ("headers", {"a": "b\r\nc: d"}),
        ("headers", {"a": 1}),
        ("signing", "md5"),
        ("secret", "hunter2"),
        ("key_id", "schlüssel"),
        ("rate_limit_per_minute", -1),
        ("rate_limit_per_minute", 10**30),
        ("rate_limit_per_minute", 1.5),
        ("enabled", "perhaps"),
    ]:
        body = {"url": "http://127.0.0.1/other", name: value}
        assert api.post("endpoints", body, 422)["field"].startswith(name)
        assert api.call("PATCH", f"endpoints/{endpoint_id}", body, 422)["field"].startswith(name)
    assert api.get("endpoints") == before


def test_rotation_answers_with_the_new_secret(api):
    created = api.add_endpoint()
    path = f"endpoints/{created['id']}"
    assert api.post(f"{path}/rotate-secret") == api.get(f"{path}/secret") != {"secret": created["secret"]}
    assert api.post(f"{path}/rotate-secret", {"secret": OWN_SECRET, "grace": 0}) == {"secret": OWN_SECRET}
    assert [api.post(f"{path}/rotate-secret", {"grace": n}, 422)["field"] for n in (-1, 10**18)] == ["grace"] * 2


def test_each_switch_answers_with_the_endpoints_new_state(api):
    path = f"endpoints/{api.add_endpoint()['id']}"
    answers = [api.post(f"{path}/{switch}") for switch in ("pause", "resume", "disable", "enable")]
    assert [(answer["paused"], answer["enabled"], answer["disabled_reason"]) for answer in answers] == [
        (True, True, None),
        (False, True, None),
        (False, False, "manual"),
        (False, True, None),
    ]


def test_retry_now_sends_what_was_waiting(api, engine):
    endpoint_id = api.add_endpoint()["id"]
    engine.publish_many(2)
    engine.run(reply(500))
    assert api.post(f"endpoints/{endpoint_id}/retry-now", status=202) == {"queued": 2}
    engine.run()
    assert engine.statuses() == {"succeeded": 2}


def test_a_deleted_endpoint_is_gone_but_its_history_stays(api):
    endpoint_id = api.add_endpoint()["id"]
    api.publish()
    api.call("DELETE", f"endpoints/{endpoint_id}", status=204)
    api.get(f"endpoints/{endpoint_id}", 404)
    assert api.ids("endpoints") == []
    assert api.ids(f"deliveries?endpoint_id={endpoint_id}", "cancel_reason") == ["endpoint_deleted"]


def test_a_test_message_has_the_given_payload_or_else_the_types_example(api):
    api.add_endpoint()
    endpoint_id = api.add_endpoint(event_types=["other"])["id"]
    api.call("PUT", "/event-types/invoice.paid", {"example": {"id": 42}})

    def sent(body):
        message = api.post(f"endpoints/{endpoint_id}/test", body, 202)
        assert [delivery["endpoint_id"] for delivery in message["deliveries"]] == [endpoint_id]
        return api.get(f"messages/{message['id']}/payload")

    assert sent(b"")["type"] == "webhook.test"
    assert sent({"event_type": "invoice.paid"}) == {"id": 42}
    assert sent({"event_type": "invoice.paid", "payload": None}) is None


def test_the_options_for_demanding_receivers_come_back_without_their_secrets_and_can_be_sent_again(api, authority):
    tls = {**identity(authority), "ca": ca_of(authority)}
    oauth = {"token_url": "https://login.example/token", "client_id": "shop"}
    given = {"signing": "github", "signature_header": "X-Shop", "timeout": 2.5, "accepted_statuses": [409, 302, 409]}
    path = f"endpoints/{api.add_endpoint(**given, tls=tls, oauth={**oauth, 'client_secret': 'hunter2'})['id']}"
    before = api.get(path)
    options = {name: before[name] for name in ("signature_header", "timeout", "accepted_statuses", "tls", "oauth")}
    assert options == {
        "signature_header": "X-Shop",
        "timeout": 2.5,
        "accepted_statuses": [302, 409],
        "tls": {"certificate": tls["certificate"], "ca": tls["ca"]},
        "oauth": {**oauth, "scope": None, "audience": None, "auth_method": "basic"},
    }
    assert api.call("PATCH", path, options) == before
    for empty in (dict.fromkeys(options), {"accepted_statuses": [], "tls": {}, "oauth": {}}):
        emptied = api.call("PATCH", path, empty)
        assert [emptied[name] for name in options] == [None, None, [], None, None]


def test_every_tenants_endpoints_are_listed_by_state_and_add_up_to_the_metrics(api, engine):
    made = {name: engine.add_endpoint(name) for name in ("active", "failing", "paused", "disabled", "deleted")}
    cannot_sign = engine.add_endpoint("failing", signing="rfc9421", event_types=["other"])
    for name in ("failing", "paused", "disabled"):
        engine.fail_many(1, name)
    for name, action in (("paused", "pause"), ("disabled", "pause"), ("disabled", "disable")):
        api.post(f"/tenants/{name}/endpoints/{made[name]}/{action}")
    api.call("DELETE", f"/tenants/deleted/endpoints/{made.pop('deleted')}", status=204)

    listed = {state: api.ids(f"/endpoints?state={state.upper()}") for state in made}

    assert listed == {**{state: [one] for state, one in made.items()}, "failing": [cannot_sign, made["failing"]]}
    assert sorted(api.ids("/endpoints")) == sorted([*made.values(), cannot_sign])
    metrics = api.app.get("/metrics", headers={"Authorization": f"Bearer {api.key}"}).text
    assert f'webhooks_endpoints{{state="active"}} {len(listed["active"] + listed["failing"])}.0' in metrics
    own = api.with_key("paused")
    assert (own.ids("/endpoints"), own.ids("/endpoints?state=failing")) == ([made["paused"]], [])
    assert "is not one of active, failing" in api.get("/endpoints?state=broken", 422)["detail"]


def test_an_open_breaker_shows_unless_the_breaker_is_turned_off(api, make_api, engine):
    path = f"endpoints/{api.add_endpoint()['id']}"
    engine.publish()
    engine.run_for(reply(503), minutes=25)
    assert (api.get(path)["breaker_open"], make_api(breaker_after=0).get(path)["breaker_open"]) == (True, False)
    assert api.post(f"{path}/enable")["breaker_open"] is False
