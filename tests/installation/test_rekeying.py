import itertools
import os
from contextlib import closing

import pytest
from sqlalchemy import event

from tests.support.engine import Engine, reply
from tests.support.store import migrated, settings_with
from webhooks_admin.access import audit_log
from webhooks_admin.db.models import Endpoint, Payload
from webhooks_admin.db.store import SYSTEM, Store
from webhooks_admin.db.upkeep.key_file import read_secret_key
from webhooks_admin.endpoints import creating, signing_keys
from webhooks_admin.errors import Invalid, Misconfigured, Refused
from webhooks_admin.installation.rekeying import rekey

NEW = "the new key, long enough to be taken"


def add_endpoint(store):
    with store.write() as tx:
        endpoint = creating.create_endpoint(tx, "acme", url="http://127.0.0.1:9/")
        return endpoint.id, signing_keys.verification_key(tx, endpoint)


def secret_after_a_restart(settings, endpoint_id):
    with closing(Store(settings)) as store, store.write() as tx:
        return signing_keys.reveal_secret(tx, "acme", endpoint_id)


@pytest.fixture
def generated(tmp_path):
    """A store whose key is the file in data_dir."""
    with closing(Store(migrated(settings_with(data_dir=tmp_path, secret_key=None)))) as store:
        yield store


@pytest.mark.parametrize("typed", [NEW, f' "{NEW}"\r\n'])
def test_only_the_new_key_opens_the_secrets_also_those_that_a_running_process_adds(make_store, typed):
    store, running = make_store(), make_store()
    before = add_endpoint(running)
    rekey(store, typed, SYSTEM)
    after = add_endpoint(running)

    with pytest.raises(Misconfigured):
        make_store()
    restarted = make_store(secret_key=typed)
    for endpoint_id, secret in (before, after):
        assert secret_after_a_restart(restarted.settings, endpoint_id) == secret
    with restarted.read() as tx:
        assert "secret_key.changed" in [entry.action for entry in audit_log.list_entries(tx, None).items]


def test_payloads_urls_and_excerpts_open_with_the_new_key(make_store):
    engine = Engine(make_store())
    engine.add_endpoint(url="http://127.0.0.1/a/secret/path")
    [delivery_id] = engine.publish_many(1, payload=b'{"kept": true}')
    engine.run(reply(500))
    rekey(engine.store, NEW, SYSTEM)

    restarted = Engine(make_store(secret_key=NEW))
    assert restarted.attempts(delivery_id)[0].response_excerpt == "reply 500"
    assert [endpoint.url for endpoint in restarted.rows(Endpoint)] == ["http://127.0.0.1/a/secret/path"]
    assert [payload.content for payload in restarted.rows(Payload)] == [b'{"kept": true}']


@pytest.mark.parametrize(
    ("typed", "cause"),
    [("", "32 characters"), ("short", "32 characters"), (f"{NEW}\n{NEW}", "one line"), (None, "in use")],
)
def test_a_key_that_would_not_do_changes_nothing(generated, typed, cause):
    old = read_secret_key(generated.settings)
    with pytest.raises(Invalid, match=cause):
        rekey(generated, old if typed is None else typed, SYSTEM)
    assert read_secret_key(generated.settings) == old
    Store(generated.settings).close()


class CutOff(BaseException):
    pass


def test_cut_off_at_any_step_it_leaves_an_installation_that_starts_and_can_be_rekeyed(generated, monkeypatch):
    endpoint_id, secret = add_endpoint(generated)
    first_key, steps_left, outcomes = read_secret_key(generated.settings), [0], set()

    def step(*_):
        steps_left[0] -= 1
        if not steps_left[0]:
            raise CutOff

    def stepping(call):
        return lambda *arguments: (step(), call(*arguments), step())[1]

    for name in ("fsync", "replace"):
        monkeypatch.setattr(os, name, stepping(getattr(os, name)))
    with generated.write() as tx:
        event.listen(tx.connection.engine, "before_cursor_execute", step)

    for number in itertools.count(1):
        steps_left[0], new_key = number, f"{NEW} {number}"
        try:
            rekey(generated, new_key, SYSTEM)
            break
        except CutOff:
            outcomes.add(read_secret_key(generated.settings) == new_key)
            assert secret_after_a_restart(generated.settings, endpoint_id) == secret

    assert outcomes == {False, True}
    assert read_secret_key(generated.settings) == new_key
    assert secret_after_a_restart(generated.settings, endpoint_id) == secret
    for earlier in (first_key, f"{NEW} {number - 1}"):
        with pytest.raises(Misconfigured):
            Store(settings_with(data_dir=generated.settings.data_dir, secret_key=earlier))


def test_of_two_runs_at_once_one_wins_whole(generated, monkeypatch):
    write, calls = generated.write, itertools.count()

    def write_after_a_rival(actor):
        if next(calls) == 1:
            with closing(Store(generated.settings)) as rival:
                rekey(rival, "r" * 32, SYSTEM)
        return write(actor)

    monkeypatch.setattr(generated, "write", write_after_a_rival)
    with pytest.raises(Refused, match="at the same time"):
        rekey(generated, NEW, SYSTEM)
    assert read_secret_key(generated.settings) == "r" * 32
    Store(generated.settings).close()
