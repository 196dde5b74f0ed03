"""A form that edits stored data, and detects changes that somebody else made while the form was open."""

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

_HIDDEN = ""  # the key of the fingerprint of `Stored.hidden`; no field has an empty name


class Stored(NamedTuple):
    values: Values
    hidden: object = None  # a value that has no field in the form, but that saving could overwrite
    masked: Mapping[str, object] = {}  # the real values of the fields that display a mask, keyed by field name


class EditForm(Form):
    """A form that refuses to overwrite changes that its user has not seen.

    The page has a hidden field, `shown`, with a fingerprint of each stored value. If a stored value has changed by the
    time that the form is posted, nothing is saved. The form is rendered again with both people's changes and a warning
    that names the changed fields. `load(tx, lock)` must return the stored values, and lock their row if `lock` is true.

    After the Back button, a browser may fetch the page again and refill the fields with old values. Those old values
    would be posted with new fingerprints, and so would silently undo other people's changes. `form.jinja2` therefore
    turns refilling off, and `console.js` turns it on only when it can restore the old `shown` value as well.
    """

    def __init__(
        self, schema: Schema, request: Request, load: Callable[[Transaction, bool], Stored], **bindings: Any
    ) -> None:
        super().__init__(schema, request, **bindings)
        self._load = load
        with request.store.read() as tx:
            self._set_stored(load(tx, False))
        self.set_appstruct(self._stored.values)

    def save(self, act: Callable[[Transaction, Any], T], prepare: Callable[[Values], object] = dict) -> T | None:
        """Validate the posted form and return the result of `act`, or None if nothing was saved.

        `act` runs in the same transaction that checks for conflicting changes, and receives the result of
        `prepare(values)`. Put slow work in `prepare`, which runs before any lock is taken.
        """

        def act_if_current(values: Values) -> T | None:
            prepared = prepare(values)
            with self.request.write() as tx:
                self._set_stored(self._load(tx, True))
                return None if self._is_stale(posted, seen) else act(tx, prepared)

        if self.request.method != "POST":
            return self.submit(act_if_current)
        posted = list(self.request.POST.items())
        seen = _parse(self.request.POST.get("shown"))
        return None if self._is_stale(posted, seen) else self.read(self._with_stored_defaults(posted), act_if_current)

    def restore(self, draft: Draft) -> None:
        super().restore(draft._replace(typed=self._with_stored_defaults(draft.typed)))
        self.shown = dict(draft.typed).get("shown", self.shown)

    def _set_stored(self, stored: Stored) -> None:
        self._stored, self._cstruct_stored = stored, self.schema.serialize(stored.values)
        self._compared = self._comparable(self._cstruct_stored)
        self._fingerprints = {name: self._fingerprint(value) for name, value in self._compared.items()}
        self._fingerprints |= {_masked_key(name): self._fingerprint(value) for name, value in stored.masked.items()}
        self._fingerprints[_HIDDEN] = self._fingerprint(stored.hidden)
        self.shown = msgspec.json.encode(self._fingerprints).decode()

    def _comparable(self, cstructs: Values) -> Values:
        """Return the fields' values, with the words of a field that `adds_to` checkboxes counted as ticked.

        An entry moves between the two fields when the checkboxes on offer change, which is nobody's edit.
        """
        values = dict(cstructs)
        for node in self.schema:
            if node.adds_to:
                values[node.adds_to] = {*(values[node.adds_to] or ()), *node.parse(values.pop(node.name) or "")}
        return values

    def _with_stored_defaults(self, posted: Controls) -> Controls:
        """Return the posted fields, adding the stored value of each field that was not posted.

        A checkbox that the page displayed is the exception, because a browser omits an unticked checkbox.
        """
        sent, kept = dict(posted), Controls()
        for field in self:
            stored = self._cstruct_stored[field.name]
            if isinstance(field.typ, colander.Set):
                kept += [("__start__", f"{field.name}:sequence"), *((field.name, one) for one in stored or ())]
                kept += [("__end__", "")]
            elif stored and not (isinstance(field.typ, colander.Boolean) and field.name in _parse(sent.get("shown"))):
                kept.append((field.name, stored))
        return kept + posted  # if a name occurs twice, the later (posted) value is used

    def _is_stale(self, posted: Controls, seen: dict[str, str]) -> bool:
        """Return whether the stored data has changed since the page was rendered.

        If it has, also fill the form with the stored values plus the user's changes, and set a warning and status 409.
        """
        changed = {name for name, now in self._fingerprints.items() if seen.get(name, now) != now}
        if not changed:
            return False
        self.fill_in(self._with_stored_defaults(posted))
        changed_fields = [field for field in self if changed & {field.name, _masked_key(field.name)}]
        typed = self._comparable({field.name: field.cstruct for field in self})
        for field in changed_fields:
            if self._fingerprint(typed[field.name]) in (seen.get(field.name), self._fingerprints[field.name]):
                for part in self:
                    if field.name in (part.name, part.schema.adds_to):
                        part.cstruct = self._cstruct_stored[part.name]
            else:
                theirs = [_quoted(self._compared[field.name])] if field.name in changed else []
                if _masked_key(field.name) in changed:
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
        """Return a short hash of a value, ignoring the changes that a browser makes to whitespace and line endings.

        The hash is an HMAC, because the value can be a secret.
        """
        if isinstance(value, str):
            value = value.replace("\r\n", "\n").replace("\r", "\n").strip()
        elif isinstance(value, set | frozenset) or type(value) is tuple:
            value = sorted(value)
        page = f"{self.request.path_in_area} ".encode() + msgspec.json.encode(value or None, order="deterministic")
        return hmac.digest(self.request.store.vault.derive("shown").encode(), page, "sha256")[:8].hex()


def _masked_key(field_name: str) -> str:
    """Return the key in `shown` for the fingerprint of the real value that this field displays as a mask."""
    return f"{field_name} masked"


def _parse(shown: str | None) -> dict[str, str]:
    try:
        return msgspec.json.decode(shown or "{}", type=dict[str, str])
    except msgspec.DecodeError:
        raise BadCSRFToken from None


def _quoted(stored: Any) -> str:
    text = stored if isinstance(stored, str) else ", ".join(sorted(stored or ()))
    return f"their “{text}”" if text else "their blank"
