"""What the first release left behind, opened by this one: in place, and moved to PostgreSQL."""

from base64 import b64encode

from standardwebhooks import Webhook

from tests.support.api import Api
from tests.support.releases import first_release as old
from tests.support.store import settings_with
from tests.support.waiting import wait_for


def case_of(request):
    return request.headers["webhook-event-type"].removeprefix("case.")


def check_that_it_works(installation, rows, receiver):
    installation.start_worker(wait=False)
    installation.start_web()
    with Api(installation.url, old.API_KEY) as api:
        for case in ("queued", "delayed", "abandoned"):
            api.wait_for_status(old.delivery_named(rows, f"case.{case}")["id"], "succeeded")
        run = f"/tenants/acme/redeliveries/{rows['redeliveries'][0]['id']}"
        wait_for(lambda: api.call("GET", run)["status"] == "finished", "the bulk redelivery")
        api.wait_for_status(old.delivery_named(rows, "case.failed")["id"], "succeeded")

        assert (api.call("GET", run)["queued"], api.call("GET", run)["skipped_pruned"]) == (1, 1)
        assert sorted(map(case_of, receiver.requests)) == ["abandoned", "delayed", "failed", "queued"]
        for request in receiver.requests:
            assert request.body == old.PAYLOAD
            assert (request.headers["x-token"], request.headers["authorization"]) == ("t0ken", "Basic dXNlcjpwQHNz")
            for key in old.KEYS:
                Webhook(f"whsec_{b64encode(key).decode()}").verify(request.body, request.headers)

        statuses = {delivery["event_type"]: delivery["status"] for delivery in api.deliveries()}
        sent = {f"case.{case_of(request)}": "succeeded" for request in receiver.requests}
        assert statuses == {row["event_type"]: row["status"] for row in rows["deliveries"]} | sent
        assert api.attempts(old.delivery_named(rows, "case.succeeded")["id"])[0]["response_excerpt"] == old.EXCERPT
        states = {one["id"]: (one["enabled"], one["paused"]) for one in api.every("/tenants/acme/endpoints")}
        assert states == {old.LIVE: (True, False), old.PAUSED: (True, True), old.DISABLED: (False, False)}
        assert api.call("GET", f"/tenants/acme/endpoints/{old.PAUSED}/secret") == {"public_key": old.PUBLIC_KEY}
        repeat = b'{"event_type": "case.pruned", "payload": %s}' % old.PAYLOAD
        headers = {"Idempotency-Key": "pruned", "Content-Type": "application/json"}
        answer = api.post("/tenants/acme/messages", content=repeat, headers=headers)
        assert answer.json()["id"] == old.delivery_named(rows, "case.pruned")["message_id"]
        assert 'webhooks_attempts_total{outcome="http_status"} 4.0' in api.get(f"{installation.url}/metrics").text


def test_a_filled_database_of_the_first_release_opens_whole(install, backend, receiver):
    installation = install(backend, secret_key=old.SECRET_KEY, retry_schedule=1)
    settings = settings_with(**installation.settings)
    settings.data_dir.mkdir()
    rows = old.make_database(settings.database, receiver.url())
    old.make_queue(settings.queue)

    installation.cli("migrate")
    installation.cli("retry")  # takes back the abandoned claim

    check_that_it_works(installation, rows, receiver)


def test_a_moved_installation_goes_on_with_a_new_key_and_a_new_queue(install, receiver):
    installation = install("postgresql", retry_schedule=1, requeue_after="1d")
    data_dir = installation.settings["data_dir"]
    data_dir.mkdir()
    (data_dir / "secret_key").write_text(old.SECRET_KEY)
    rows = old.make_database(f"sqlite:///{data_dir}/webhooks.db", receiver.url())
    on_sqlite = dict.fromkeys(("WEBHOOKS_DATABASE_URL", "WEBHOOKS_QUEUE_URL", "WEBHOOKS_SECRET_KEY"), "")
    installation.cli("migrate", env=on_sqlite)

    moved = installation.cli("move")

    count = sum(len(rows[table]) for table in rows.keys() - {"installation", "workers"})
    count += sum(bool(row["payload"]) for row in rows["messages"]) + len(rows["redeliveries"])  # payloads, and jobs
    count += len({(row["tenant"], row["created_at"] // 86_400_000_000) for row in rows["messages"]})  # days of usage
    assert f"Moved and verified {count} rows into postgresql://" in moved.stdout
    check_that_it_works(installation, rows, receiver)
