"""A plan's rate limit and number of endpoints, which bind customers but not operators."""

import time
from functools import partial

import pytest

from tests.support.engine import Engine, at_once
from tests.support.pulling import PullingEngine
from webhooks_admin.access.audit import LinkActor
from webhooks_admin.db.store import SYSTEM
from webhooks_admin.endpoints import lifecycle, tenant_limits
from webhooks_admin.endpoints.creating import create_endpoint
from webhooks_admin.endpoints.editing import update_endpoint
from webhooks_admin.errors import Invalid
from webhooks_admin.plans.editing import update_tenant
from webhooks_admin.queue.gate import Gate

CUSTOMER = LinkActor("portal", "lnk_1", None)
add = partial(create_endpoint, url="http://127.0.0.1/hook")


@pytest.fixture
def engine(make_store):
    return Engine(make_store(rate_limit_per_minute=60, max_endpoints_per_tenant=4))


def do(engine, actor, service, *arguments, **fields):
    """Return the id of what was saved, or else the name of the field that was refused."""
    try:
        with engine.store.write(actor) as tx:
            return service(tx, "acme", *arguments, **fields).id
    except Invalid as refusal:
        return refusal.field


def limit_of(engine, endpoint_id):
    return Gate(engine.endpoint(endpoint_id), engine.store.settings).throttle.limit


@pytest.mark.parametrize(("planned", "burst"), [(None, 6), (20, 2), (200, 20), (0, 30)])
def test_the_plans_rate_limit_takes_the_settings_place(engine, planned, burst):
    engine.add_endpoints(["acme", "globex"])
    do(engine, SYSTEM, update_tenant, rate_limit_per_minute=planned)
    engine.publish_many(30)
    assert len(engine.run()) == burst
    engine.publish_many(30, "globex")
    assert len(engine.run()) == 6


def test_the_plans_rate_limit_also_covers_pull_endpoints(store):
    engine = PullingEngine(store)
    do(engine, SYSTEM, update_tenant, rate_limit_per_minute=20)
    assert do(engine, CUSTOMER, create_endpoint, kind="pull", rate_limit_per_minute=0) == "rate_limit_per_minute"
    endpoint_id = do(engine, CUSTOMER, create_endpoint, kind="pull")
    engine.publish_many(30)
    assert [len(engine.pull(endpoint_id)) for _ in range(2)] == [2, 0]
    engine.clock.advance(4)
    assert len(engine.pull(endpoint_id)) == 1


def test_a_customer_can_set_a_rate_limit_up_to_the_plans_and_an_operator_any(engine):
    do(engine, SYSTEM, update_tenant, rate_limit_per_minute=100)
    own, granted = do(engine, CUSTOMER, add, rate_limit_per_minute=5), engine.add_endpoint(rate_limit_per_minute=900)
    for limit in (0, 101):
        assert do(engine, CUSTOMER, add, rate_limit_per_minute=limit) == "rate_limit_per_minute"
        assert do(engine, CUSTOMER, update_endpoint, own, rate_limit_per_minute=limit) == "rate_limit_per_minute"
    assert do(engine, CUSTOMER, update_endpoint, own, rate_limit_per_minute=100) == own
    assert do(engine, CUSTOMER, update_endpoint, granted, rate_limit_per_minute=900, description="Same") == granted
    assert [limit_of(engine, each) for each in (own, granted)] == [100, 900]


def test_a_lowered_plan_caps_what_the_customer_set_before_but_not_what_an_operator_did(engine):
    endpoints = [do(engine, CUSTOMER, add, rate_limit_per_minute=limit) for limit in (0, 500, 5, 500)]
    do(engine, SYSTEM, update_endpoint, endpoints[-1], rate_limit_per_minute=600)
    do(engine, SYSTEM, update_tenant, rate_limit_per_minute=10)
    assert [limit_of(engine, each) for each in endpoints] == [10, 10, 5, 600]
    engine.publish_many(3)
    assert len(engine.run()) == 1 + 1 + 1 + 3


def test_neither_changing_the_limit_nor_adding_the_url_again_gives_a_customer_a_new_burst(engine):
    def sent_of_five():
        engine.publish_many(5)
        return len(engine.run())

    do(engine, SYSTEM, update_tenant, rate_limit_per_minute=20, max_endpoints=1)
    endpoint_id = do(engine, CUSTOMER, add)
    assert sent_of_five() == 2
    do(engine, CUSTOMER, update_endpoint, endpoint_id, rate_limit_per_minute=19)
    assert sent_of_five() == 0
    assert do(engine, CUSTOMER, add) == "tenant"
    engine.do(lifecycle.delete, endpoint_id)
    assert limit_of(engine, do(engine, CUSTOMER, add)) == 20
    assert sent_of_five() == 0
    assert len(engine.run_for(seconds=4)) == 1


@pytest.mark.parametrize(("planned", "by_customer", "in_all"), [(None, 4, 4), (2, 2, 4), (6, 6, 6)])
def test_max_endpoints_binds_a_customer_and_can_raise_the_setting(engine, planned, by_customer, in_all):
    do(engine, SYSTEM, update_tenant, max_endpoints=planned)
    added = [[do(engine, actor, add) != "tenant" for _ in range(7)] for actor in (CUSTOMER, SYSTEM)]
    assert (sum(added[0]), sum(added[0] + added[1])) == (by_customer, in_all)


def test_racing_additions_cannot_pass_max_endpoints(engine, monkeypatch):
    def count_slowly(*arguments, count=tenant_limits.count_by_tenant):
        counts = count(*arguments)
        time.sleep(0.02)
        return counts

    do(engine, SYSTEM, update_tenant, max_endpoints=1)
    monkeypatch.setattr(tenant_limits, "count_by_tenant", count_slowly)
    assert at_once(*[partial(do, engine, CUSTOMER, add)] * 4).count("tenant") == 3
