import random
from itertools import combinations

import pytest

from webhooks_admin.access import audit, audit_log
from webhooks_admin.db import windows
from webhooks_admin.db.models import AuditEntry
from webhooks_admin.db.store import Actor

KEY_ID = "key_" + "a" * 32
ACTORS = [Actor("cli", "ada"), audit.KeyActor("api", "ada", KEY_ID), audit.LinkActor("portal", "lnk_1", "ada")]
ACTIONS = ["login.succeeded", "login.refused", "api_key.created", "api_key.created_again"]


def test_any_filters_find_each_match_once_across_windows(store, clock, monkeypatch):
    monkeypatch.setattr(windows, "WINDOW", 3)
    monkeypatch.setattr(audit_log, "_MOST_WINDOWS", 2)
    dice = random.Random(1)
    for _ in range(30):
        clock.advance(1)
        with store.write(dice.choice([*ACTORS, Actor("console", "bo")])) as tx:
            audit.record(tx, dice.choice(ACTIONS), tenant=dice.choice(["acme", "globex", None]))
    with store.read() as tx:
        rows = tx.session.query(AuditEntry).order_by(AuditEntry.id.desc()).all()
    filters = [
        ("tenant", "acme", lambda row: row.tenant == "acme"),
        ("action", "login.*", lambda row: row.action.startswith("login")),
        ("action", "api_key.created", lambda row: row.action == "api_key.created"),
        ("who", "AD", lambda row: row.actor != "bo"),
        ("who", KEY_ID, lambda row: row.channel == "api"),
        ("actor", "ada", lambda row: row.channel in ("cli", "portal")),
        ("since", rows[20].created_at, lambda row: row in rows[:21]),
        ("until", rows[5].created_at, lambda row: row in rows[6:]),
    ]
    for chosen in [*combinations(filters, 1), *(two for two in combinations(filters, 2) if two[0][0] != two[1][0])]:
        given, found, cursor = {"tenant": None} | {name: value for name, value, _ in chosen}, [], ""
        while cursor is not None:
            with store.read() as tx:
                page = audit_log.list_entries(tx, cursor=cursor, limit=4, **given)
            found, cursor = found + [row.id for row in page.items], page.next_cursor
        assert found == [row.id for row in rows if all(matches(row) for *_, matches in chosen)], given


@pytest.mark.parametrize("backend", ["sqlite"])
@pytest.mark.parametrize(
    "given",
    [{"action": "refused"}, {"tenant": "rare"}, {"endpoint_id": "ep_rare"}, {"actor": "ada"}, {"who": KEY_ID}],
    ids=str,
)
def test_a_rare_entry_is_found_at_the_same_cost_however_long_the_log_is(store, clock, monkeypatch, given):
    def steps_of_sqlite():
        clock.advance(1)
        with store.write() as tx:
            audit.record_each(tx, "login.succeeded", [audit.Subject("acme", "ep_common", "")] * 1000)
        steps = []
        with store.read() as tx:
            tx.connection.connection.driver_connection.set_progress_handler(lambda: steps.append(1), 10)
            page = audit_log.list_entries(tx, **{"tenant": None, **given})
            tx.connection.connection.driver_connection.set_progress_handler(None, 0)
        assert (bool(page.items), page.next_cursor) == (True, None)
        return len(steps)

    monkeypatch.setattr(windows, "WINDOW", 20)
    for actor in ACTORS:
        with store.write(actor) as tx:
            audit.record_each(tx, "login.refused", [audit.Subject("rare", "ep_rare", "")])
    assert 0 < steps_of_sqlite() * 1.2 > steps_of_sqlite()
