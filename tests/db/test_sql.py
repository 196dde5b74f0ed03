import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sqlalchemy import insert, select

from webhooks_admin.db.models import Tenant
from webhooks_admin.db.sql import Keys, Record, Rows, upsert


class Given(Record):
    number: int | None
    name: str | None
    flag: bool | None


class NewTenant(Record):
    id: str
    created_at: int


ROWS = Rows("given", Given)
NAMES = Keys("names")
texts = st.text(st.characters(codec="utf-8", exclude_characters="\0"))
rows = st.tuples(st.none() | st.integers(-(2**63), 2**63 - 1), st.none() | texts, st.none() | st.booleans())


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(st.lists(rows, max_size=5))
def test_rows_reach_the_database_as_they_are(store, given_rows):
    with store.read() as tx:
        assert list(map(tuple, tx.execute(ROWS.select(), ROWS.bind([Given(*row) for row in given_rows])))) == given_rows


@pytest.mark.parametrize("wanted", [[], ["a"], ["1", "null", "') OR 1=1 --", '"'], ["a", *map(str, range(2, 70_000))]])
def test_keys_find_just_the_rows_they_name_however_many_or_odd(store, wanted):
    stored = {"a", "A", "1", "01", "null", '"', "') OR 1=1 --"}
    with store.write() as tx:
        tx.execute(insert(Tenant), [{"id": name, "created_at": tx.now} for name in stored])
        found = tx.execute(select(Tenant.id).where(NAMES.contains(Tenant.id)), NAMES.of(wanted)).scalars().all()
    assert sorted(found) == sorted(stored.intersection(wanted))


def test_an_upsert_from_rows_skips_what_is_there(store):
    new = Rows("new", NewTenant)
    with store.write() as tx:
        statement = upsert(tx.dialect, Tenant).from_select(list(new.columns), new.select()).on_conflict_do_nothing()
        tx.execute(statement, new.bind([NewTenant("a", 1)]))
        tx.execute(statement, new.bind([NewTenant("a", 2), NewTenant("b", 3)]))
        stored = tx.execute(select(Tenant.id, Tenant.created_at).order_by(Tenant.id)).all()
    assert [(name, at.microsecond) for name, at in stored] == [("a", 1), ("b", 3)]
