"""Reads the settings that all processes of an installation share, which web processes store in the database.

The settings are stored encrypted, because a URL among them may contain a password.
"""

from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import Connection, select

from ..settings.sharing import SHARED, Texts
from ..values.times import LONGEST
from .models import Installation
from .pipeline import Statement
from .vault import Vault

RETENTIONS = ("payload_retention", "history_retention")
AWAITS_WEB_PROCESS = (
    "No web process has started since the upgrade, so the installation's settings are not known yet. "
    "Until one does, workers wait, and nothing is pruned by a retention that is not known."
)
_STORED = select(Installation.sealed_settings, Installation.web_profile)
# These values cannot be taken from the profile that release 0.2 stored. That profile has only the proxy's host, and
# says only whether a CA bundle was set.
_NOT_WHOLE_IN_A_PROFILE = ("proxy_url", "ca_bundle")


class SharedSettings(NamedTuple):
    """The installation's shared settings. `texts` maps each setting's name to its unparsed value."""

    texts: Texts
    # The summary of its settings that the previous release stored, which may be empty. It is None except between an
    # upgrade and the first start of a web process.
    earlier_profile: Mapping[str, str] | None = None

    @property
    def awaits_web_process(self) -> bool:
        return self.earlier_profile is not None

    @property
    def to_adopt(self) -> Texts:
        """Return the values that a process should use for the settings that it was not given itself.

        After an upgrade, a retention that is not known yet is given the longest possible value, so that nothing is
        pruned by mistake.
        """
        unknown = dict.fromkeys(RETENTIONS, f"{LONGEST.days}d") if self.awaits_web_process else {}
        return {**unknown, **self.texts}


class StoredSettings(NamedTuple):
    """The two columns of `Installation` that hold the shared settings, before they are decrypted."""

    sealed: bytes | None
    profile: Mapping[str, str] | None

    def unseal(self, vault: Vault) -> SharedSettings:
        if (profile := self.profile) is None:
            return SharedSettings(vault.unseal_settings(self.sealed) if self.sealed else {})
        whole = (name for name in SHARED if name not in _NOT_WHOLE_IN_A_PROFILE)
        return SharedSettings({name: profile[name] for name in whole if profile.get(name, "none") != "none"}, profile)


STORED_SETTINGS = Statement(_STORED, StoredSettings)


def read_shared_settings(connection: Connection, vault: Vault) -> SharedSettings:
    return StoredSettings(*connection.execute(_STORED).one()).unseal(vault)
