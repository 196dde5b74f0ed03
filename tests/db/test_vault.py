import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography.exceptions import InvalidTag
from hypothesis import given
from hypothesis import strategies as st

from tests.support.store import settings_with
from webhooks_admin.db.upkeep.key_file import read_secret_key
from webhooks_admin.db.vault import EndpointSecrets, Vault
from webhooks_admin.errors import Misconfigured

KEY, OTHER = "k" * 32, "o" * 32
SECRETS = EndpointSecrets(b"signing key", None, "user:hunter2", {"X-Token": "t0ken"})
any_secrets = st.builds(
    EndpointSecrets, st.binary(), st.none() | st.binary(), st.text(), st.dictionaries(st.text(), st.text(), max_size=3)
)


@given(any_secrets, st.text(min_size=32))
def test_what_one_process_seals_another_with_the_same_key_unseals(secrets, secret_key):
    first = Vault(secret_key)
    assert Vault(secret_key, first.wrapped(secret_key)).unseal("ep_1", first.seal("ep_1", secrets)) == secrets


def test_neither_the_ciphertext_nor_the_repr_shows_a_secret():
    vault = Vault(KEY)
    sealed = vault.seal("ep_1", SECRETS)
    assert not [word for word in ("hunter2", "t0ken") if word.encode() in sealed or word in repr(SECRETS)]
    assert sealed != vault.seal("ep_1", SECRETS)


def test_secrets_do_not_open_for_another_endpoint_or_after_any_change():
    vault = Vault(KEY)
    sealed = vault.seal("ep_1", SECRETS)
    with pytest.raises(InvalidTag):
        vault.unseal("ep_2", sealed)
    for at, byte in enumerate(sealed):
        with pytest.raises(InvalidTag):
            vault.unseal("ep_1", sealed[:at] + bytes([byte ^ 1]) + sealed[at + 1 :])


def test_a_data_key_opens_with_each_key_it_was_wrapped_for_and_no_other():
    vault = Vault(KEY)
    sealed, wrapped = vault.seal("ep_1", SECRETS), vault.wrapped(KEY, OTHER)
    assert [Vault(key, wrapped).unseal("ep_1", sealed) for key in (KEY, OTHER)] == [SECRETS, SECRETS]
    with pytest.raises(Misconfigured, match="secret_key is not the one"):
        Vault("x" * 32, wrapped)


def test_an_emptied_wrapped_key_is_not_taken_for_a_new_installation():
    with pytest.raises(Misconfigured):
        Vault(KEY, b"")


def test_derived_keys_depend_on_the_purpose_and_the_secret_key_alone():
    assert Vault(KEY).derive("cookies") == Vault(KEY).derive("cookies")
    assert len({Vault(KEY).derive("cookies"), Vault(KEY).derive("forms"), Vault(OTHER).derive("cookies")}) == 3


def test_racing_starts_end_with_one_generated_key_that_only_its_owner_can_read(tmp_path):
    settings = settings_with(data_dir=tmp_path, secret_key=None)
    with ThreadPoolExecutor(8) as pool:
        (key,) = set(pool.map(lambda _: read_secret_key(settings, generate=True), range(8)))
    (file,) = tmp_path.iterdir()
    assert (file.name, file.read_text(), stat.S_IMODE(file.stat().st_mode)) == ("secret_key", f"{key}\n", 0o600)


def test_the_setting_wins_over_the_key_file(tmp_path):
    (tmp_path / "secret_key").write_text(OTHER)
    assert read_secret_key(settings_with(data_dir=tmp_path, secret_key=KEY)) == KEY


def test_a_key_file_saved_by_an_editor_holds_the_same_key(tmp_path):
    (tmp_path / "secret_key").write_bytes(f" {KEY}\r\n\r\n".encode())
    assert read_secret_key(settings_with(data_dir=tmp_path, secret_key=None)) == KEY


@pytest.mark.parametrize("content", [b"", b"\n", b"short", b"\xff\xfe"])
def test_a_key_file_that_holds_no_key_is_refused(tmp_path, content):
    (tmp_path / "secret_key").write_bytes(content)
    with pytest.raises(Misconfigured, match="fewer than 32 characters"):
        read_secret_key(settings_with(data_dir=tmp_path, secret_key=None), generate=True)
