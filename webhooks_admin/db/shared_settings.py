"""The installation's settings as the database holds them. They are encrypted, since a URL may hold a password."""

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
# Release 0.2 wrote down only the proxy's host, and only whether there was a bundle.
_NOT_WHOLE_IN_A_PROFILE = ("proxy_url", "ca_bundle")


class SharedSettings(NamedTuple):
    texts: Texts
    # From an upgrade until a web process starts: what the earlier release wrote down, which may be nothing.
    earlier_profile: Mapping[str, str] | None = None

    @property
    def awaits_web_process(self) -> bool:
        return self.earlier_profile is not None

    @property
    def to_adopt(self) -> Texts:
        """A retention that is not known yet is taken to be the longest, so that nothing is pruned by it."""
        unknown = dict.fromkeys(RETENTIONS, f"{LONGEST.days}d") if self.awaits_web_process else {}
        return {**unknown, **self.texts}


class StoredSettings(NamedTuple):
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
