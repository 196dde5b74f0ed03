"""A form for something that is stored, which somebody else may change while the form is open."""

import hmac
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import colander
import msgspec
from pyramid.exceptions import BadCSRFToken

from ....db.store import Transaction
from ....protocol.urls import MASK
from ...request import Request
from .drafts import Controls, Draft
from .form import Form
from .schema import Schema, Values

T = TypeVar("T")

_HIDDEN = ""  # no field has this name


class Stored(NamedTuple):
    values: Values
    hidden: object = None  # what the form has no field for, and could still overwrite
    masked: Mapping[str, object] = {}  # what a field shows only as a mask, by the field's name


class EditForm(Form):
    """Saves only over what its sender has seen.

    The page carries `shown`, a fingerprint of each stored value. If one differs when the form comes back, nothing is
    saved: the form is drawn again with both people's changes, and says what they were. `load(tx, lock)` reads what is
    stored, locking its row if asked to.

    After Back, a browser fetches the page again and may refill it with the earlier values, which would then stand
    beside a fresh `shown`. So `form.jinja2` forbids refilling, and `console.js` allows it only along with the earlier
    `shown`.
    """

    def __init__(
        self, schema: Schema, request: Request, load: Callable[[Transaction, bool], Stored], **bindings: Any
    ) -> None:
        super().__init__(schema, request, **bindings)
        self._load = load
        with request.store.read() as tx:
            self._take(load(tx, False))
        self.set_appstruct(self._stored.values)

    def save(self, act: Callable[[Transaction, Any], T], prepare: Callable[[Values], object] = dict) -> T | None:
        """Like `submit`, with `act` in the transaction that makes sure that the form is still up to date.

        `act` gets what `prepare` makes of the values. Slow work goes there, where it holds no lock.
        """

        def act_if_current(values: Values) -> T | None:
            prepared = prepare(values)
            with self.request.write() as tx:
                self._take(self._load(tx, True))
                return None if self._is_stale(posted, seen) else act(tx, prepared)

        if self.request.method != "POST":
            return self.submit(act_if_current)
        posted = list(self.request.POST.items())
        seen = _parse(self.request.POST.get("shown"))
        return None if self._is_stale(posted, seen) else self.read(self._completed(posted), act_if_current)

    def restore(self, draft: Draft) -> None:
        super().restore(draft._replace(typed=self._completed(draft.typed)))
        self.shown = dict(draft.typed).get("shown", self.shown)

    def _take(self, stored: Stored) -> None:
        self._stored, self._cstruct_stored = stored, self.schema.serialize(stored.values)
        self._fingerprints = {name: self._fingerprint(value) for name, value in self._cstruct_stored.items()}
        self._fingerprints |= {_behind(name): self._fingerprint(value) for name, value in stored.masked.items()}
        self._fingerprints[_HIDDEN] = self._fingerprint(stored.hidden)
        self.shown = msgspec.json.encode(self._fingerprints).decode()

    def _completed(self, posted: Controls) -> Controls:
        """A field that was not sent keeps its stored value. Only a checkbox that was drawn is unticked that way."""
        sent, kept = dict(posted), Controls()
        for field in self:
            stored = self._cstruct_stored[field.name]
            if isinstance(field.typ, colander.Set):
                kept += [("__start__", f"{field.name}:sequence"), *((field.name, one) for one in stored or ())]
                kept += [("__end__", "")]
            elif stored and not (isinstance(field.typ, colander.Boolean) and field.name in _parse(sent.get("shown"))):
                kept.append((field.name, stored))
        return kept + posted  # of two with one name, the later counts

    def _is_stale(self, posted: Controls, seen: dict[str, str]) -> bool:
        """If so, the form then holds the sender's changes on top of what is stored."""
        changed = {name for name, now in self._fingerprints.items() if seen.get(name, now) != now}
        if not changed:
            return False
        self.fill_in(self._completed(posted))
        changed_fields = [field for field in self if changed & {field.name, _behind(field.name)}]
        for field in changed_fields:
            stored = self._cstruct_stored[field.name]
            if self._fingerprint(field.cstruct) in (seen.get(field.name), self._fingerprints[field.name]):
                field.cstruct = stored
            else:
                theirs = [_quoted(stored)] if field.name in changed else []
                if _behind(field.name) in changed:
                    theirs.append(f"their hidden value, unless you leave {MASK} in its place")
                problem = f"You changed this too. Saving replaces {' and '.join(theirs)}."
                field.error = colander.Invalid(field.schema, problem)
        what = [field.title for field in changed_fields]
        what += ["a secret or another hidden value"] if _HIDDEN in changed else []
        holds = "those changes and yours"
        if any(field.error for field in changed_fields):
            holds += ", but only yours in the marked fields"
        self.warning = (
            f"Nothing was saved. These were changed while the form was open: {', '.join(what)}. "
            f"The form holds {holds}. Check it, and send it again."
        )
        self.request.response.status_code = 409
        return True

    def _fingerprint(self, value: object) -> str:
        """Keyed, since a value can be secret; and the same before and after its trip through a browser."""
        if isinstance(value, str):
            value = value.replace("\r\n", "\n").replace("\r", "\n").strip()
        elif isinstance(value, set | frozenset) or type(value) is tuple:
            value = sorted(value)
        page = f"{self.request.path_in_area} ".encode() + msgspec.json.encode(value or None, order="deterministic")
        return hmac.digest(self.request.store.vault.derive("shown").encode(), page, "sha256")[:8].hex()


def _behind(field_name: str) -> str:
    """The name in `shown` of what this field masks."""
    return f"{field_name} masked"


def _parse(shown: str | None) -> dict[str, str]:
    try:
        return msgspec.json.decode(shown or "{}", type=dict[str, str])
    except msgspec.DecodeError:
        raise BadCSRFToken from None


def _quoted(stored: Any) -> str:
    text = stored if isinstance(stored, str) else ", ".join(sorted(stored or ()))
    return f"their “{text}”" if text else "their blank"
