"""A portal link or a tenant's key cannot take the tenant's filters past 500 conditions in all."""

import json
import time
from functools import partial

import pytest

from tests.support.engine import Engine, at_once
from webhooks_admin.access import api_keys, audit
from webhooks_admin.db.models import Endpoint
from webhooks_admin.endpoints import lifecycle
from webhooks_admin.endpoints.creating import create_endpoint
from webhooks_admin.endpoints.editing import update_endpoint
from webhooks_admin.endpoints.upserting import put_endpoint
from webhooks_admin.errors import Invalid
from webhooks_admin.shaping.filters import MAX_CONDITIONS, clean_filter, count_conditions

URL = "http://127.0.0.1/hook"
LINK = audit.LinkActor("portal", "lnk_1", None)


def conditions(count):
    return json.dumps({f"key{number}": 1 for number in range(count)})


@pytest.fixture
def engine(store):
    """The tenant acme has 450 conditions, and another tenant has 500."""
    engine = Engine(store)
    engine.add_endpoints(["acme"] * 9 + ["globex"] * 10, filter=conditions(50))
    return engine


def key_of(store, tenant):
    with store.write() as tx:
        key, _ = api_keys.create_key(tx, "billing", tenant)
    return audit.KeyActor("api", key.name, key.id)


def save(store, actor, service, *arguments, **fields):
    """Return the saved endpoint, or None if the limit refused it."""
    try:
        with store.write(actor) as tx:
            return service(tx, "acme", *arguments, **fields)
    except Invalid as refusal:
        if refusal.field != "filter" or "more than 500 conditions" not in refusal.cause:
            raise
        return None


def total(engine):
    endpoints = engine.rows(Endpoint, Endpoint.tenant == "acme")
    return sum(count_conditions(endpoint.filter) for endpoint in endpoints if not endpoint.deleted)


@pytest.mark.parametrize("customer", ["link", "key"])
def test_a_customer_can_reach_the_limit_but_not_pass_it(engine, store, customer):
    as_customer = partial(save, store, LINK if customer == "link" else key_of(store, "acme"))
    assert not as_customer(create_endpoint, url=URL, filter=conditions(51))
    assert not as_customer(create_endpoint, url=URL, filter=conditions(51), enabled=False)
    assert not as_customer(put_endpoint, "mine", {"url": URL, "filter": conditions(51)}, enabled=True)
    endpoint = as_customer(create_endpoint, url=URL, uid="mine", filter=conditions(10))
    assert not as_customer(update_endpoint, endpoint.id, filter=conditions(51))
    assert not as_customer(put_endpoint, "mine", {"filter": conditions(51)}, enabled=True)
    assert total(engine) == 460
    assert as_customer(update_endpoint, endpoint.id, filter=conditions(50))
    assert total(engine) == 500


def test_a_key_without_a_tenant_can_pass_the_limit_and_a_customer_can_still_edit(engine, store):
    endpoint = save(store, key_of(store, None), create_endpoint, url=URL, filter=conditions(60))
    edit = partial(save, store, LINK, update_endpoint, endpoint.id)
    assert edit(description="Billing", filter=conditions(60))
    assert edit(filter=conditions(60).replace("key", "other"))
    assert edit(filter=conditions(55))
    assert not edit(filter=conditions(56))
    assert save(store, LINK, create_endpoint, url=URL)
    assert total(engine) == 505


def test_a_disabled_endpoint_counts_and_a_deleted_one_does_not(engine, store):
    endpoint_id = engine.add_endpoint(filter=conditions(50), enabled=False)
    assert not save(store, LINK, create_endpoint, url=URL, filter=conditions(1))
    engine.do(lifecycle.delete, endpoint_id)
    assert save(store, LINK, create_endpoint, url=URL, filter=conditions(50))


def test_of_several_saves_at_once_only_one_gets_the_last_conditions(engine, store):
    def save_slowly(service, *arguments, **fields):
        def delay_the_commit(tx, tenant):
            endpoint = service(tx, tenant, *arguments, **fields)
            time.sleep(0.5)  # so that the other saves make their checks meanwhile
            return endpoint

        return save(store, LINK, delay_the_commit)

    edits = [partial(save_slowly, update_endpoint, each) for each in engine.add_endpoints(["acme"] * 3)]
    creations = [partial(save_slowly, create_endpoint, url=URL)] * 3
    saved = at_once(*(partial(each, filter=conditions(30)) for each in edits + creations))
    assert (sum(map(bool, saved)), total(engine)) == (1, 480)


def test_a_put_that_is_sent_twice_at_once_is_counted_once(engine, store):
    put = partial(save, store, LINK, put_endpoint, "mine", {"url": URL, "filter": conditions(50)}, enabled=True)
    assert sorted(is_new for _, is_new in at_once(put, put, put)) == [False, False, True]


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ('{"a": {}}', 1),
        ('{"a": {"$in": [1, 2, 3], "$neq": "x,y:z"}}', 3),
        ('{"a": {"$eq": {"b": 1, "$and": 2}}}', 2),
        ('{"$OR": [{"a": 1}, {"$not": {"b.c": {"$gt": 1}}}, 5]}', 8),
        ('{"a": ' + "9" * 5000 + "}", 1),
    ],
    ids=["a key", "operators", "a literal object", "branches", "a long number"],
)
def test_conditions_are_counted_as_for_the_limit_of_one_filter(text, count):
    def padded_to(size):
        return f"{text[:-1]}, {conditions(size - count)[1:]}"

    assert count_conditions(text) == count
    assert clean_filter(padded_to(MAX_CONDITIONS))
    with pytest.raises(Invalid, match=f"more than {MAX_CONDITIONS} conditions"):
        clean_filter(padded_to(MAX_CONDITIONS + 1))
