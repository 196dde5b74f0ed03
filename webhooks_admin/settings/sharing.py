"""How the processes of one installation come by the same settings, although each is started with its own.

A web process offers the text of the shared settings that it was given. From the offers of those that run come the
installation's settings, and every process adopts from these whatever it was not given itself.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ..signing.schemes import schemes
from .schema import DECLARATIONS, Settings, Sharing

SHARED = [name for name, declaration in DECLARATIONS.items() if declaration.sharing is not Sharing.OWN]
STICKY = [name for name in SHARED if DECLARATIONS[name].sharing in (Sharing.STICKY, Sharing.ADDS_UP)]

# Two entries of an offer that are not settings.
SIGNING_SCHEMES = "signing schemes"
QUEUE_FILE = "queue file"  # in the web process's `data_dir`, if it has no `queue_url`

_CERTIFICATE = re.compile(r"-----BEGIN [A-Z0-9 ]*CERTIFICATE-----([A-Za-z0-9+/=\s]+)-----END", re.ASCII)

Texts = Mapping[str, str]  # settings as they are written, by name; some are secret


def offer_of(own: Settings) -> Texts:
    offer = {name: text for name, text in own.given.items() if name in SHARED}
    if own.ca_bundle:
        offer["ca_bundle"] = _certificates_in(own.ca_bundle)
    if not own.queue_url:
        offer[QUEUE_FILE] = own.queue.removeprefix("sqlite:///")
    return offer | {SIGNING_SCHEMES: installed_schemes()}


def installed_schemes() -> str:
    return ", ".join(sorted(schemes()))


def _certificates_in(file: Path) -> str:
    """Without the comments, and any private key, that the file holds besides."""
    bodies = _CERTIFICATE.findall(file.read_text(encoding="latin-1"))
    return "".join(f"-----BEGIN CERTIFICATE-----{body}-----END CERTIFICATE-----\n" for body in bodies)


def settle(before: Texts, offers: Sequence[Texts]) -> Texts:
    """The installation's settings, from the offers of its running web processes, the longest-running first."""
    if not offers:
        return before
    kept = {name: texts[name] for texts in (before, *offers) for name in STICKY if name in texts}
    return kept | dict(offers[0])


def adopt(own: Settings, installation: Texts) -> Settings:
    """The settings that a process acts on."""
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
    """A process that was told only where the database is would make a queue of its own in its working directory."""
    told_only_of_the_database = "database_url" in own.given and own.given.keys().isdisjoint({"data_dir", "queue_url"})
    return told_only_of_the_database and QUEUE_FILE in installation and Path(installation[QUEUE_FILE]).parent.is_dir()


def act_alike(one: Settings, other: Settings) -> bool:
    return one == other and one.adopted_authorities == other.adopted_authorities


def kept_although_left_out(settings: Settings) -> Iterator[str]:
    """The sticky settings that this process was not given, and whose kept value is not the default."""
    for name in STICKY:
        if name not in settings.given and getattr(settings, name) != DECLARATIONS[name].value_of("", name):
            yield name
