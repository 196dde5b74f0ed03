import itertools
import random

import pytest
from sqlalchemy import text, update

from tests.support.engine import OK, Engine, fault, reply
from webhooks_admin.db import windows
from webhooks_admin.db.models import Attempt, Delivery, FinishedDelivery, Message
from webhooks_admin.publishing import publisher
from webhooks_admin.reports import history
from webhooks_admin.reports.history import Filters
from webhooks_admin.values.statuses import Status

ROWS_FETCHED = text(
    "SELECT sum(pg_stat_get_xact_tuples_fetched(oid))::int FROM pg_class WHERE relname ~ 'deliveries|queue'"
)


@pytest.mark.parametrize("model", [Delivery, Attempt])
def test_any_mix_of_filters_finds_each_match_once_whichever_index_is_followed(make_store, monkeypatch, model):
    monkeypatch.setattr(windows, "WINDOW", 9)
    engine, dice = Engine(make_store(disable_after=0)), random.Random(1)
    endpoint_ids = [engine.add_endpoint(tenant) for tenant in ("acme", "acme", "globex")]
    with engine.store.write() as tx:
        drawn = [publisher.NewMessage(dice.choice(["acme", "globex"]), dice.choice("ab"), b"1") for _ in range(25)]
        publisher.publish_batch(tx, drawn)
    engine.run(lambda claim: dice.choice([OK, reply(404), reply(503), fault("blocked")]))
    newest_first = engine.rows(model)[::-1]
    choices = {
        "tenant": "acme",
        "endpoint_id": endpoint_ids[0],
        "event_type": "a",
        "error_code": "http_status",
        "status_code": 404,
        "status": Status.FAILED,
    }

    def value_of(row, name):
        return (
            (Status.FAILED if row.error_code else None) if (model, name) == (Attempt, "status") else getattr(row, name)
        )

    for names in itertools.chain.from_iterable(itertools.combinations(choices, size) for size in range(3)):
        wanted, found, cursor = {name: choices[name] for name in names}, [], ""
        while cursor is not None:
            with engine.store.read() as tx:
                page = history.scan(tx, model, Filters(**wanted), cursor, limit=4)
            found, cursor = found + [row.id for row in page.items], page.next_cursor

        expected = [row.id for row in newest_first if all(value_of(row, name) == wanted[name] for name in names)]
        assert found == expected, wanted
        assert expected or len(names) == 2


@pytest.mark.parametrize("model", [Message, Delivery])
def test_a_tag_finds_each_match_once_also_where_one_message_has_more_deliveries_than_a_window(
    store, monkeypatch, model
):
    monkeypatch.setattr(windows, "WINDOW", 3)
    engine, dice = Engine(store), random.Random(1)
    endpoint_id = engine.add_endpoints(["acme"] * 7 + ["globex"])[-1]
    with store.write() as tx:
        drawn = [
            publisher.NewMessage(tenant, dice.choice("ab"), b"1", tags=dice.sample(["x", "y", "z"], 2))
            for tenant in dice.choices(["acme", "globex", "without-endpoints"], k=16)
        ]
        messages = {message.id: message for message in publisher.publish_batch(tx, drawn)}
    times, rows = [message.created_at for message in messages.values()], engine.rows(model)[::-1]
    others = {"tenant": "acme", "event_type": "a"} | ({"endpoint_id": endpoint_id} if model is Delivery else {})
    for wanted in ({}, *({name: value} for name, value in others.items())):
        for since, until in ((times[0], None), (times[3], times[12])):
            found, cursor = [], ""
            while cursor is not None:
                with store.read() as tx:
                    page = history.scan(tx, model, Filters(tag="x", since=since, until=until, **wanted), cursor, 4)
                found, cursor = found + [row.id for row in page.items], page.next_cursor
            expected = [
                row.id
                for row in rows
                if "x" in messages[getattr(row, "message_id", row.id)].tags
                and since <= row.created_at < (until or store.clock())
                and all(getattr(row, name) == value for name, value in wanted.items())
            ]
            assert found == expected != [], wanted


def test_an_api_page_looks_only_so_far_back_and_its_cursor_leads_on_to_the_match(make_store, monkeypatch):
    monkeypatch.setattr(windows, "WINDOW", 2)
    engine = Engine(make_store())
    engine.add_endpoint()
    oldest, *_ = engine.publish_many(26)
    engine.run(lambda claim: reply(204) if claim.delivery_id == oldest else OK)
    pages, cursor = [], ""
    while cursor is not None:
        with engine.store.read() as tx:
            page = history.list_rows(tx, Delivery, Filters(status_code=204), cursor)
        pages, cursor = [*pages, [row.id for row in page.items]], page.next_cursor
    assert pages == [[], [], [oldest]]


@pytest.mark.parametrize("backend", ["postgresql"])
@pytest.mark.parametrize("failed_when_analyzed", [False, True])
def test_a_status_that_no_row_has_is_not_looked_for_in_the_backlog(make_store, failed_when_analyzed):
    engine, backlog = Engine(store := make_store(disable_after=0)), 3000
    engine.add_endpoint()
    if failed_when_analyzed:
        engine.fail_many(backlog)
    with store.write() as tx:
        tx.execute(text("ANALYZE"))
        tx.execute(update(FinishedDelivery).values(status=Status.SUCCEEDED))
    engine.publish_many(backlog)
    for _ in range(15):  # enough calls for PostgreSQL to prepare the statement and cache a generic plan
        for status in (Status.PENDING, Status.FAILED):
            with store.read() as tx:
                before = tx.execute(ROWS_FETCHED).scalar_one()
                found = history.scan(tx, Delivery, Filters(status=status)).items
                fetched = tx.execute(ROWS_FETCHED).scalar_one() - before
        assert (found, fetched) == ([], 0)


@pytest.mark.parametrize("backend", ["sqlite"])
@pytest.mark.parametrize("name", ["tenant", "endpoint_id", "event_type", "error_code", "status"])
def test_a_page_reads_no_more_of_a_long_history_than_of_a_short_one(make_store, monkeypatch, name):
    def steps_of_sqlite():
        engine.fail_many(300)
        steps = []
        with engine.store.read() as tx:
            tx.connection.connection.driver_connection.set_progress_handler(lambda: steps.append(1), 10)
            history.scan(tx, Delivery, Filters(**{name: getattr(engine.rows(Delivery)[0], name)}), limit=5)
            tx.connection.connection.driver_connection.set_progress_handler(None, 0)
        return len(steps)

    monkeypatch.setattr(windows, "WINDOW", 20)
    engine = Engine(make_store(disable_after=0))
    engine.add_endpoint()
    assert 0 < steps_of_sqlite() * 1.2 > steps_of_sqlite()
