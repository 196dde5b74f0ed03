import json

import pytest
import sqlalchemy as sa
from cryptography.exceptions import InvalidTag
from hypothesis import given
from hypothesis import strategies as st

from tests.support.engine import Engine
from webhooks_admin.db.models import Payload
from webhooks_admin.db.vault import Vault
from webhooks_admin.endpoints import editing
from webhooks_admin.protocol.outcomes import ErrorCode, Outcome

VAULT = Vault("k" * 32)


def stored_bytes(store):
    with store.read() as tx:
        tables = sa.inspect(tx.connection).get_table_names()
        values = [value for table in tables for row in tx.execute(sa.text(f'SELECT * FROM "{table}"')) for value in row]
    return b" ".join(value if isinstance(value, bytes) else str(value).encode() for value in values)


def test_no_table_holds_a_payload_a_reply_a_template_or_the_path_of_a_url_in_the_clear(store):
    engine = Engine(store)
    oauth = {"token_url": "https://login.example/hidden", "client_id": "shop", "client_secret": "hidden"}
    endpoint_id = engine.add_endpoint(
        url="https://chat.example/hidden-before", template='"hidden"', oauth=oauth, description="shown"
    )
    engine.do(editing.update_endpoint, endpoint_id, url="https://chat.example/hidden?key=hidden")
    [delivery_id] = engine.publish_many(1, payload=b'"hidden"')
    [claim] = engine.run(Outcome(ErrorCode.HTTP_STATUS, "It points to /hidden.", 500, "no hidden"))

    everything = stored_bytes(store)

    assert [word in everything for word in (b"shown", b"https://chat.example", b"hidden")] == [True, True, False]
    assert (claim.payload, claim.target.url) == (b'"hidden"', "https://chat.example/hidden?key=hidden")
    assert engine.attempts(delivery_id)[0].response_excerpt == "no hidden"


def test_a_payload_is_compressed_before_it_is_encrypted(store):
    payload = json.dumps([{"description": "Annual plan", "amount": number} for number in range(100)]).encode()
    Engine(store).publish_many(1, payload=payload)
    with store.read() as tx:
        size, stored = tx.execute(sa.select(Payload.size, sa.func.length(Payload.content))).one()
    assert size == len(payload) > 5 * stored


@given(st.binary(), st.integers(0, 3000))
def test_any_bytes_come_back_as_they_were(piece, times):
    assert VAULT.decrypt_payload(VAULT.encrypt_payload(piece * times)) == piece * times
    assert VAULT.decrypt(VAULT.encrypt(piece)) == piece


def test_equal_values_are_stored_differently_and_open_with_no_other_key():
    stored = {VAULT.encrypt(b"ok") for _ in range(1000)}
    assert len(stored) == 1000
    with pytest.raises(InvalidTag):
        Vault("k" * 32).decrypt(stored.pop())
