from datetime import timedelta

import pytest

from tests.support.engine import Engine
from webhooks_admin.access import api_keys, audit, operators, portal_links
from webhooks_admin.errors import Invalid
from webhooks_admin.values.times import DAY, rfc3339


def create(store, lifetime, tenant=None):
    with store.write() as tx:
        return api_keys.create_key(tx, "billing", tenant, lifetime=lifetime)


def test_a_key_is_refused_from_its_expiry_on_although_it_is_cached(store, clock):
    key, token = create(store, DAY)
    clock.now = key.expires_at - timedelta(milliseconds=100)
    assert api_keys.authenticate(store, token)
    clock.now = key.expires_at
    assert api_keys.authenticate(store, token) is None
    clock.advance(2)
    assert api_keys.authenticate(store, token) is None


def test_a_lifetime_of_nothing_does_not_mean_for_ever(store):
    with pytest.raises(Invalid, match="expires_in"):
        create(store, timedelta(0))


def test_a_portal_link_does_not_outlive_the_key_that_made_it(store):
    key, token = create(store, DAY)
    with store.write(api_keys.authenticate(store, token).actor) as tx:
        long, short = (portal_links.create_link(tx, "acme", lifetime)[0] for lifetime in (7 * DAY, DAY / 2))
    assert (long.expires_at, short.expires_at) == (key.expires_at, tx.now + DAY / 2)


def test_an_expired_key_neither_holds_up_its_makers_removal_nor_shadows_its_successor(store, clock):
    with store.write() as tx:
        bo = operators.create_operator(tx, "bo", "")
    with store.write(audit.OperatorActor("console", bo.name, bo.id)) as tx:
        api_keys.create_key(tx, "billing", lifetime=DAY)
    clock.advance(days=2)
    successor, _ = create(store, None)
    with store.write() as tx:
        operators.remove_operator(tx, "bo")
        assert api_keys.restricted_keys(tx) == []
        assert api_keys.revoke_key(tx, "billing").id == successor.id


def test_the_sweep_warns_once_of_each_live_key_two_weeks_before_it_expires(store, clock):
    engine = Engine(store)
    engine.add_endpoint("_system", event_types=["api_key.expiring"])
    (key, _), (revoked, _) = create(store, 30 * DAY, "acme"), create(store, 30 * DAY)
    create(store, None)
    with store.write() as tx:
        api_keys.revoke_key(tx, revoked.id)
    clock.advance(days=15)
    engine.sweep()
    assert engine.alerts() == []

    for _ in range(2):
        clock.advance(days=2)
        engine.sweep()

    data = {"tenant": "acme", "key_id": key.id, "name": "billing", "expires_at": rfc3339(key.expires_at)}
    assert [(each["type"], each["data"]) for each in engine.alerts()] == [
        ("api_key.expiring", data | {"link": "/keys"})
    ]
