import contextlib

import pytest

from tests.support.engine import at_once
from tests.support.web.console import PASSWORD, cheap_hash
from webhooks_admin.access import operators, password_logins, sessions


@pytest.fixture(autouse=True)
def operator(store):
    with store.write() as tx:
        operators.create_operator(tx, "admin", cheap_hash())


def test_a_login_that_races_with_a_password_change_gets_no_session(store):
    verified = password_logins.verify(store, "admin", PASSWORD, "127.0.0.1")
    with store.write() as tx:
        operators.set_password(tx, "admin", "another hash")

    with pytest.raises(password_logins.WrongPassword), store.write() as tx:
        sessions.start(tx, verified)


def test_guesses_made_side_by_side_get_no_more_tries(store):
    def guess():
        with pytest.raises((password_logins.WrongPassword, password_logins.TooManyFailures)) as refusal:
            password_logins.verify(store, "admin", "a guess", "127.0.0.1")
        return refusal.type

    assert at_once(*[guess] * 8).count(password_logins.WrongPassword) == 5


def test_the_wait_never_passes_a_quarter_of_an_hour(store, clock):
    for _ in range(20):
        with contextlib.suppress(password_logins.WrongPassword):
            password_logins.verify(store, "admin", "a guess", "127.0.0.1")
        clock.advance(minutes=15)

    assert password_logins.verify(store, "admin", PASSWORD, "127.0.0.1").name == "admin"
