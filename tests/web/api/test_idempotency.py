import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select

from tests.support.engine import fault
from webhooks_admin.access import form_records
from webhooks_admin.db.models import AuditEntry, FormRecord
from webhooks_admin.request_slots import release_request_slot
from webhooks_admin.retention.pruning import prune
from webhooks_admin.web.api import RESOURCES

KEY = {"Idempotency-Key": "signup-1"}
HOOK = {"url": "http://127.0.0.1/hook"}

on_sqlite = pytest.mark.parametrize("backend", ["sqlite"])


def records(api):
    with api.store.read() as tx:
        return tx.execute(select(FormRecord.tenant, FormRecord.content)).all()


def test_every_call_that_makes_something_acts_once_and_answers_alike(api, engine):
    endpoint = f"endpoints/{api.add_endpoint()['id']}"
    first, second = api.publish(), api.publish()
    engine.run(lambda claim: fault("blocked"))
    pulled = f"endpoints/{api.add_endpoint(kind='pull', url=None)['id']}"
    calls = {
        "create_endpoint": ("endpoints", HOOK),
        "rotate_secret": (f"{endpoint}/rotate-secret", {}),
        "rotate_pull_token": (f"{pulled}/rotate-pull-token", {}),
        "send_test": (f"{endpoint}/test", {}),
        "create_portal_link": ("portal-links", {}),
        "redeliver_delivery": (f"deliveries/{first['deliveries'][0]['id']}/redeliver", {}),
        "redeliver_message": (f"messages/{second['id']}/redeliver", {}),
        "redeliver_failed": (f"{endpoint}/redeliver-failed", {"since": "1d"}),
        "replay": (f"{endpoint}/replay", {"since": "1d"}),
        "start_recovery": ("/recoveries", {"since": "1d"}),
        "freeze": ("/freezes", {}),
        "retract": ("/retractions", {"since": "1d"}),
    }
    operations = [operation for resource in RESOURCES for operation in resource.operations]
    assert {operation.handler.__name__ for operation in operations if operation.once} == set(calls)
    for name, (path, body) in calls.items():
        changes = len(engine.rows(AuditEntry))
        answer, repeat = (api.send("POST", path, body, KEY) for _ in range(2))
        assert answer.status_code < 300, answer.text
        assert (repeat.status, repeat.headerlist, repeat.body) == (answer.status, answer.headerlist, answer.body)
        assert len(engine.rows(AuditEntry)) == changes + 1, name


@on_sqlite
def test_another_body_is_a_conflict_and_another_spelling_of_the_same_is_not(api):
    first = api.post("endpoints", {**HOOK, "description": "a"}, 201, KEY)
    respelled = b'{ "description": "\\u0061",\n "url": "http://127.0.0.1/hook" }'
    assert api.post("endpoints/", respelled, 201, {"Idempotency-Key": " signup-1 "}) == first
    assert api.post("endpoints", HOOK, 409, KEY)["code"] == "idempotency_conflict"
    assert api.post("endpoints", HOOK, 422, {"Idempotency-Key": "k" * 256})["field"] == "Idempotency-Key"
    assert api.ids("endpoints") == [first["id"]]


@on_sqlite
def test_a_key_belongs_to_one_api_key_and_one_path(api):
    answers = [
        api.post("endpoints", HOOK, 201, KEY),
        api.with_key().post("endpoints", HOOK, 201, KEY),
        api.post("/tenants/globex/endpoints", HOOK, 201, KEY),
    ]
    assert len({answer["id"] for answer in answers}) == 3


@on_sqlite
def test_a_refusal_and_a_dry_run_leave_the_key_free(api):
    api.post("endpoints", {"url": "ftp://nowhere"}, 422, KEY)
    replay = f"endpoints/{api.post('endpoints', HOOK, 201, KEY)['id']}/replay"
    api.post(replay, {"since": "1d", "dry_run": True}, 200, KEY)
    api.post(replay, {"since": "1d"}, 202, KEY)


def test_calls_that_race_have_one_effect(api, monkeypatch):
    together, read, seen = threading.Barrier(4), form_records.read, threading.local()

    def find_nothing_together(*arguments, **options):
        found = read(*arguments, **options)
        if not vars(seen):
            with release_request_slot():  # A tenant has fewer request slots than there are calls.
                seen.once = together.wait(60)
        return found

    monkeypatch.setattr(form_records, "read", find_nothing_together)
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: api.post("endpoints", HOOK, 201, KEY), range(4)))
    assert answers == [answers[0]] * 4
    assert api.ids("endpoints") == [answers[0]["id"]]


def test_an_effect_whose_answer_could_not_be_stored_did_not_happen(api, monkeypatch):
    path = f"endpoints/{api.add_endpoint()['id']}/test"
    with monkeypatch.context() as broken:
        broken.setattr(form_records, "save", lambda *_: 1 / 0)
        api.post(path, {}, 500, KEY)
    assert (api.ids("messages"), api.store.jobs, records(api)) == ([], [], [])
    message = api.post(path, {}, 202, KEY)
    assert (api.ids("messages"), len(api.store.jobs)) == ([message["id"]], 1)


def test_an_answer_is_stored_encrypted_with_its_tenant_for_a_day(api, clock):
    first = api.post("endpoints", HOOK, 201, KEY)
    [(tenant, content)] = records(api)
    assert tenant == "acme"
    assert first["secret"].encode() not in content

    clock.advance(hours=23)
    prune(api.store)
    assert api.post("endpoints", HOOK, 201, KEY) == first
    clock.advance(hours=1)
    assert api.post("endpoints", HOOK, 201, KEY)["id"] != first["id"]
    clock.advance(days=1)
    prune(api.store)
    assert records(api) == []
