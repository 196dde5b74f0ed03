from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from webhooks_admin.values.ids import NewIds, clean_id, id_floor, new_id, new_ids
from webhooks_admin.values.times import EPOCH, MICROSECOND

NOW = datetime(2026, 11, 7, 12, tzinfo=UTC)
CREATION_TIMES = st.timedeltas(timedelta(0), timedelta(days=50_000)).map(EPOCH.__add__)


@given(CREATION_TIMES, st.datetimes(timezones=st.just(UTC)))
def test_ids_sort_as_their_times_do_against_any_bound(made, bound):
    made_id = new_id("msg", made)
    assert id_floor("msg", made) <= made_id < id_floor("msg", made + MICROSECOND)
    assert (made_id >= id_floor("msg", bound)) == (made >= bound)


def test_ids_of_one_instant_differ():
    assert len({new_id("msg", NOW) for _ in range(1000)}) == 1000


@pytest.mark.parametrize("count", [0, 1, 1000])
def test_ids_that_are_made_together_are_like_any_others_and_in_order(count):
    made = new_ids("dlv", NOW, count)
    assert (len(made), made) == (count, sorted(set(map(clean_id, made))))
    assert all(id_floor("dlv", NOW) <= made_id < id_floor("dlv", NOW + MICROSECOND) for made_id in made)


def test_a_pasted_id_is_found():
    made = new_id("dlv", NOW)
    assert clean_id(f" {made.upper()}\n") == made


@pytest.mark.parametrize("text", ["dlv_123", "dlv_" + "g" * 32, "dlv_" + "0" * 31 + "\x00", "%"])
def test_what_cannot_be_an_id_finds_nothing(text):
    assert clean_id(text) == ""


def test_ids_that_are_taken_in_turn_for_one_instant_all_differ():
    ids = NewIds("dlv", 6)
    made = [*ids.take(NOW, 2), *ids.take(NOW, 0), *ids.take(NOW), *ids.take(NOW, 3)]
    assert len(set(map(clean_id, made)) - {""}) == 6
