import itertools
import random

import pytest

from tests.support.engine import OK, Engine, fault, reply
from webhooks_admin.rules.statuses import Status
from webhooks_admin.services.publishing import publisher
from webhooks_admin.services.reports import history
from webhooks_admin.services.reports.history import Filters
from webhooks_admin.storage.models import Attempt, Delivery


@pytest.mark.parametrize("model", [Delivery, Attempt])
def test_any_mix_of_filters_finds_each_match_once_whichever_index_is_followed(make_store, monkeypatch, model):
    monkeypatch.setattr(history, "WINDOW", 9)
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
