"""Changes `secret_key`, which encrypts the data key.

The data key itself stays the same, so no stored data is encrypted again and running processes keep working.
"""

from sqlalchemy import select

from ..access import audit
from ..db.models import Installation
from ..db.store import Actor, Store, Transaction
from ..db.upkeep.key_file import KEY_FILE, read_secret_key, write_key_file
from ..db.vault import Vault
from ..errors import Invalid, Refused
from ..settings import values


def rekey(store: Store, typed_key: str, actor: Actor) -> None:
    """Encrypt the data key with the new secret key, and replace the key file if the installation uses one.

    An interruption at any point leaves a database that can be opened: with the key file if there is one, and otherwise
    with either the old or the new value of the `secret_key` setting.
    """
    new_key = _clean(typed_key)
    with store.write(actor) as tx:
        installation = _locked(tx)
        old_key = read_secret_key(tx.settings)
        vault = Vault(old_key, installation.wrapped_key)
        if new_key == old_key:
            raise Invalid("new key", "is the key in use.")
        if tx.settings.secret_key:
            _finish(tx, installation, new_key)
            return
        # The key file and the database row cannot be changed atomically, so for a moment both keys open the database.
        installation.wrapped_key = for_both = vault.wrapped(old_key, new_key)
    with store.write(actor) as tx:
        installation = _locked(tx)
        if installation.wrapped_key != for_both:
            raise Refused("Another `webhooks-admin rekey` ran at the same time, so this one changed nothing.")
        write_key_file(tx.settings.data_dir / KEY_FILE, new_key, replace=True)
        _finish(tx, installation, new_key)


def _clean(typed_key: str) -> str:
    """Validate the new key, and normalise it in the same way as the `secret_key` setting is when it is read."""
    key = values.bare(typed_key)
    if not key.isprintable():
        raise Invalid("new key", "must be one line of printable characters.")
    return values.new_secret(key, "new key")


def _locked(tx: Transaction) -> Installation:
    return tx.session.scalars(select(Installation).with_for_update()).one()


def _finish(tx: Transaction, installation: Installation, new_key: str) -> None:
    installation.wrapped_key = tx.vault.wrapped(new_key)
    audit.record(tx, "secret_key.changed")
