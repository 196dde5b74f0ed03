"""Raises the alert that warns of an API key's expiry, once for each key."""

from sqlalchemy import update

from ..access import api_keys
from ..db.models import ApiKey
from ..db.store import Store
from ..values.names import SYSTEM_TENANT
from ..values.times import rfc3339
from .alerts import Alert, raise_alerts


def alert_about_expiring_keys(store: Store) -> None:
    with store.read() as tx:
        due = [key for key in api_keys.expiring_keys(tx) if not key.expiry_announced]
    for key in due:
        assert key.expires_at
        # `raise_alerts` drops alerts about the alerts' own tenant, but this one cannot start a chain.
        tenant = None if key.tenant == SYSTEM_TENANT else key.tenant
        subject = {"tenant": tenant, "key_id": key.id, "name": key.name, "expires_at": rfc3339(key.expires_at)}
        with store.write() as tx:
            # Of several sweeps that run at once, only one changes the row.
            unannounced = update(ApiKey).where(
                ApiKey.id == key.id, api_keys.live_condition(tx), ~ApiKey.expiry_announced
            )
            if tx.execute(unannounced.values(expiry_announced=True)).rowcount:
                raise_alerts(tx, Alert.API_KEY_EXPIRING, [subject])
