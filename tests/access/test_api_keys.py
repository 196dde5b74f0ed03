from datetime import timedelta

import pytest

from webhooks_admin.access.api_keys import Caller, authenticate, create_key, list_keys, revoke_key
from webhooks_admin.errors import Invalid, NotFound


def create(store, name="billing", tenant=None):
    with store.write() as tx:
        return create_key(tx, name, tenant)


def revoke(store, which):
    with store.write() as tx:
        revoke_key(tx, which)


def test_a_key_names_its_caller_and_is_not_stored(store):
    _, token = create(store, " billing ", "acme")
    assert authenticate(store, token) == Caller("billing", "acme")
    assert authenticate(store, token[:-1]) is None
    with store.read() as tx:
        [row] = list_keys(tx)
        assert token[10:] not in str([getattr(row, column.name) for column in row.__table__.columns])


def test_a_revoked_key_fails_here_at_once_and_elsewhere_within_a_second(make_store, clock):
    here, there = make_store(), make_store()
    _, token = create(here)
    assert authenticate(here, token) == authenticate(there, token) == Caller("billing", None)
    revoke(here, "billing")
    assert authenticate(here, token) is None
    clock.advance(1)
    assert authenticate(there, token) is None


def test_keys_that_share_a_name_are_revoked_by_id_or_by_the_key_itself(store):
    (first, first_token), (_, second_token) = create(store), create(store)
    with pytest.raises(Invalid, match=first.id):
        revoke(store, "billing")
    revoke(store, first.id)
    assert [bool(authenticate(store, token)) for token in (first_token, second_token)] == [False, True]
    revoke(store, second_token)
    with pytest.raises(NotFound) as refused:
        revoke(store, second_token)
    assert second_token not in refused.value.detail


def test_a_blank_name_or_tenant_makes_no_key(store):
    for name, tenant in [(" ", None), ("two\nlines", None), ("billing", "")]:
        with pytest.raises(Invalid):
            create(store, name, tenant)
    with store.read() as tx:
        assert list_keys(tx) == []


def test_a_keys_last_use_is_noted_once_a_minute_and_never_moves_back(make_store, clock):
    here, there = make_store(), make_store()
    _, token = create(here)

    def written_by(store):
        store.tally.write()
        with store.read() as tx:
            return list_keys(tx)[0].last_used_at

    assert written_by(here) is None
    authenticate(there, token)
    clock.advance(2)
    authenticate(here, token)
    first = clock.now - timedelta(milliseconds=1)
    assert written_by(here) == written_by(there) == first
    clock.advance(50)
    authenticate(here, token)
    assert written_by(here) == first
    clock.advance(10)
    authenticate(here, token)
    assert written_by(here) > first + timedelta(minutes=1)
