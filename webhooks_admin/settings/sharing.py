"""Gives all processes of an installation the same settings, although each process is started with its own.

Each web process stores the text of the shared settings that it was given; this is its "offer". The installation's
settings are computed from the offers of the running web processes. Every process then "adopts" the installation's value
for each shared setting that it was not given itself.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ..protocol.root_certificates import certificates_in
from ..signing.schemes import schemes
from .schema import DECLARATIONS, Settings, Sharing

SHARED = [name for name, declaration in DECLARATIONS.items() if declaration.sharing is not Sharing.OWN]
STICKY = [name for name in SHARED if DECLARATIONS[name].sharing in (Sharing.STICKY, Sharing.ADDS_UP)]

# An offer also has these two entries, which are not settings.
SIGNING_SCHEMES = "signing schemes"
QUEUE_FILE = "queue file"  # This is the path of the SQLite queue, if the web process has no `queue_url`.

Texts = Mapping[str, str]  # It maps each setting's name to its text. Some of the texts are secret.


def offer_of(own: Settings) -> Texts:
    """Return the shared settings that a web process was given, as it stores them for the other processes."""
    offer = {name: text for name, text in own.given.items() if name in SHARED}
    if own.ca_bundle:
        offer["ca_bundle"] = "".join(certificates_in(own.ca_bundle.read_bytes()))
    if not own.queue_url:
        offer[QUEUE_FILE] = own.queue.removeprefix("sqlite:///")
    return offer | {SIGNING_SCHEMES: installed_schemes()}


def installed_schemes() -> str:
    return ", ".join(sorted(schemes()))


def settle(before: Texts, offers: Sequence[Texts]) -> Texts:
    """Compute the installation's settings from the offers of its web processes, ordered longest-running first.

    The first offer decides. If that offer lacks a sticky setting, the value comes from a later offer or from `before`,
    the installation's previous settings. With no offers, `before` stays in force.
    """
    if not offers:
        return before
    kept = {name: texts[name] for texts in (before, *offers) for name in STICKY if name in texts}
    return kept | dict(offers[0])


def adopt(own: Settings, installation: Texts) -> Settings:
    """Return a process's own settings, with the installation's values for the shared settings that it was not given."""
    adopted = {
        name: installation[name]
        for name in SHARED
        if name in installation and (name not in own.given or DECLARATIONS[name].sharing is Sharing.ADDS_UP)
    }
    if _lacks_the_queue_file(own, installation):
        adopted["queue_url"] = f"sqlite:///{installation[QUEUE_FILE]}"
    values = {name: DECLARATIONS[name].value_of(text, name) for name, text in adopted.items() if name != "ca_bundle"}
    for name, entries in values.items():
        if DECLARATIONS[name].sharing is Sharing.ADDS_UP:
            values[name] = tuple(dict.fromkeys((*entries, *getattr(own, name))))
    return replace(own, adopted=adopted, **values)


def _lacks_the_queue_file(own: Settings, installation: Texts) -> bool:
    """Return whether this process should use the web process's SQLite queue file.

    A process that was given only `database_url` would otherwise create a separate queue in its working directory.
    """
    told_only_of_the_database = "database_url" in own.given and own.given.keys().isdisjoint({"data_dir", "queue_url"})
    return told_only_of_the_database and QUEUE_FILE in installation and Path(installation[QUEUE_FILE]).parent.is_dir()


def have_same_effect(one: Settings, other: Settings) -> bool:
    """Return whether two `Settings` have the same effect, including any adopted CA certificates."""
    return one == other and one.adopted_authorities == other.adopted_authorities


def inherited_sticky_settings(settings: Settings) -> Iterator[str]:
    """Yield the names of the sticky settings that this process was not given and that differ from their defaults."""
    for name in STICKY:
        if name not in settings.given and getattr(settings, name) != DECLARATIONS[name].value_of("", name):
            yield name
