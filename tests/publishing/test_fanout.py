"""Filters, from publishing to deliveries."""

import json

import pytest

from tests.support.engine import Engine, at_once, database_work
from webhooks_admin.endpoints import editing, lifecycle
from webhooks_admin.publishing import fanout, publisher
from webhooks_admin.publishing.group_commit import GroupCommit
from webhooks_admin.publishing.publisher import NewMessage
from webhooks_admin.shaping import filters

EU, US = '{"region": "eu"}', '{"region": "us"}'


@pytest.fixture
def engine(store):
    return Engine(store)


@pytest.fixture(params=["single", "batch"])
def publish(request, store):
    """Each way in which the API publishes. Returns the endpoints that got a delivery."""
    group_commit = GroupCommit(store)

    def publish(payload, tenant="acme", event_type="invoice.paid"):
        message = NewMessage(tenant, event_type, payload.encode())
        if request.param == "single":
            summary = group_commit.publish(message)
        else:
            [summary] = publisher.commit_messages(store.write, publisher.check_batch(store, [message]))
        return {delivery.endpoint_id for delivery in summary.deliveries}

    return publish


def test_each_endpoint_gets_only_what_its_filter_matches(engine, publish):
    eu, us, everything = (engine.add_endpoint(filter=each) for each in (EU, US, None))
    engine.add_endpoint(filter=EU, event_types=["order.*"])
    assert [publish(each) for each in (EU, US, "1")] == [{eu, everything}, {us, everything}, {everything}]
    engine.do(editing.update_endpoint, us, filter=EU)
    assert publish(EU) == {eu, us, everything}


def test_a_filter_is_checked_while_others_commit_and_an_edit_meanwhile_comes_after(engine, publish, monkeypatch):
    kept, edited, plain = (engine.add_endpoint(filter=each) for each in (EU, EU, None))
    other, matching, meanwhile = engine.add_endpoint("globex"), fanout.matching, []

    def slowly(*arguments):
        meanwhile.append(publish("{}", "globex"))
        for endpoint_id in (edited, plain):
            engine.do(editing.update_endpoint, endpoint_id, filter=US)
        engine.add_endpoint(filter=US)
        return matching(*arguments)

    monkeypatch.setattr(fanout, "matching", slowly)
    assert publish(EU) == {kept, edited, plain}
    assert meanwhile == [{other}]


@pytest.mark.parametrize("backend", ["sqlite"])
def test_a_payload_is_parsed_once_and_a_message_that_meets_no_filter_pays_nothing(engine, publish, monkeypatch):
    parsed, parse = [], filters.parse_payload
    monkeypatch.setattr(filters, "parse_payload", lambda payload: parsed.append(payload) or parse(payload))
    engine.add_endpoint()

    def statements():
        for _ in range(2):  # the type registers itself, and is then cached
            publish(EU)
        with database_work() as work:
            publish(EU)
        return len(work)

    before = statements()
    for each in (EU, US):
        engine.add_endpoint(filter=each, event_types=["order.*"])
    assert (statements(), parsed) == (before, [])
    publish(EU, event_type="order.paid")
    assert parsed == [EU.encode()]


def test_filtered_and_unfiltered_publishes_that_race_each_get_their_own_deliveries(engine, store):
    eu, plain, group_commit = engine.add_endpoint(filter=EU), engine.add_endpoint("globex"), GroupCommit(store)
    messages = [NewMessage(tenant, "a", each.encode()) for tenant in ("acme", "globex") for each in (EU, US)] * 3
    summaries = at_once(*(lambda message=message: group_commit.publish(message) for message in messages))
    assert [[each.endpoint_id for each in one.deliveries] for one in summaries] == [[eu], [], [plain], [plain]] * 3
    assert engine.statuses() == {"pending": 9}


@pytest.mark.parametrize("backend", ["sqlite"])
def test_a_long_check_is_made_in_another_process(engine, publish, monkeypatch):
    last, _ = (engine.add_endpoint(filter=json.dumps({"lines": {"n": n}})) for n in (9999, 10_000))
    monkeypatch.delattr(filters, "parse_payload")
    assert publish(json.dumps({"lines": [{"n": n} for n in range(10_000)]})) == {last}


def test_a_test_skips_the_filter(engine):
    assert engine.state(engine.send_test(engine.add_endpoint(filter=EU))) == ("pending", 0)


def test_an_alert_endpoint_can_filter_too(engine):
    wanted = engine.add_endpoint("_system", filter='{"data": {"tenant": "globex"}}')
    for tenant in ("acme", "globex"):
        engine.do(lifecycle.disable, engine.add_endpoint(tenant))
    [claim] = engine.run()
    assert (claim.target.id, json.loads(claim.payload)["data"]["tenant"]) == (wanted, "globex")
