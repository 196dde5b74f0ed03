from tests.support.engine import Engine, reply
from webhooks_admin.access import audit, audit_log
from webhooks_admin.db.store import Actor
from webhooks_admin.endpoints import creating, editing, lifecycle, signing_keys
from webhooks_admin.publishing import publisher
from webhooks_admin.recovery import bulk_redelivery, redelivery
from webhooks_admin.values.times import EPOCH

SECRET = "whsec_" + "aHVudGVy" * 4


def entries(store, tenant=None, **options):
    with store.read() as tx:
        return audit_log.list_entries(tx, tenant, **options)


def test_each_change_is_logged_once_with_who_made_it_and_without_secrets(store):
    def do(service, *arguments, **options):
        with store.write(Actor("console", "night-shift")) as tx:
            return service(tx, "acme", *arguments, **options)

    endpoint_id = do(creating.create_endpoint, url="http://hunter1:hunter2@127.0.0.1/hunter3?key=hunter4").id
    delivery_id = Engine(store).publish()
    do(editing.update_endpoint, endpoint_id, url="http://127.0.0.1/hunter5", headers={"X-Key": "hunter6"})
    do(signing_keys.rotate_secret, endpoint_id, SECRET)
    do(signing_keys.reveal_secret, endpoint_id)
    do(publisher.send_test, endpoint_id, payload=b'"hunter7"')
    for _ in range(2):
        do(redelivery.cancel, delivery_id)
    do(redelivery.redeliver, delivery_id)
    run = do(bulk_redelivery.start, endpoint_id, bulk_redelivery.Selection(EPOCH))
    for _ in range(2):
        do(bulk_redelivery.stop, run.id)
    for switch in (lifecycle.pause, lifecycle.resume, lifecycle.disable, lifecycle.enable):
        for _ in range(2):
            do(switch, endpoint_id)
    do(lifecycle.retry_now, endpoint_id)
    do(lifecycle.delete, endpoint_id)

    log = entries(store, endpoint_id=endpoint_id).items[::-1]
    assert [entry.action for entry in log] == [
        *("endpoint.created", "endpoint.updated", "secret.rotated", "secret.revealed", "endpoint.tested"),
        *("delivery.cancelled", "delivery.redelivered", "redelivery.started", "redelivery.stopped"),
        *("endpoint.paused", "endpoint.resumed", "endpoint.disabled", "endpoint.enabled"),
        *("endpoint.retried", "endpoint.deleted"),
    ]
    assert {(entry.channel, entry.actor, entry.tenant) for entry in log} == {("console", "night-shift", "acme")}
    assert [entry.detail for entry in log if "hunter" in entry.detail or "aHVudGVy" in entry.detail] == []


def test_a_disabling_by_the_engine_is_logged_as_the_systems_with_its_reason(store):
    engine = Engine(store)
    engine.add_endpoint()
    engine.publish()
    engine.run(reply(410))
    latest = entries(store).items[0]
    assert (latest.channel, latest.action, latest.detail) == ("system", "endpoint.disabled", "gone")


def test_a_tenant_pages_through_its_own_entries_newest_first_and_sees_no_others(store):
    engine = Engine(store)
    own = [engine.add_endpoint() for _ in range(3)]
    other = engine.add_endpoint("other")
    with store.write() as tx:
        audit.record(tx, "operator.created")

    first = entries(store, "acme", limit=2)
    second = entries(store, "acme", limit=2, cursor=first.next_cursor)
    assert ([entry.endpoint_id for entry in (*first.items, *second.items)], second.next_cursor) == (own[::-1], None)
    assert entries(store, "acme", endpoint_id=other).items == []
    assert len(entries(store).items) == 5
