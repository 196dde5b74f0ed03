"""Handles the two buttons of the endpoint form that save nothing.

"Try it" applies the typed filter and template to a sample message. "Replace the template" inserts a preset template.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import colander

from ....db.lookup import find
from ....db.models import Endpoint, Message
from ....db.store import Transaction
from ....errors import Invalid, Refused
from ....protocol.urls import MASK
from ....publishing.messages import payload_of
from ....shaping import previews
from ....shaping.matching import matching
from ....shaping.previews import Preview, Sample
from ....shaping.template_presets import STARTING_POINTS
from ....values.ids import new_id
from ....values.names import SYSTEM_TENANT, is_name, wants
from ..event_types.visibility import offered_types, visible_type
from ..forms import Form, Values
from ..history.payloads import record_look

_EXAMPLE = "example:"  # marks a sample that is an event type's example rather than a message id


class Trial(NamedTuple):
    sample: Sample
    subscribed: bool
    matched: bool | None  # whether the filter matched, or None if there is no filter
    preview: Preview


class FormPreview:
    """Previews the unsaved filter and template in an endpoint form, and supplies the results to the page."""

    def __init__(self, form: Form, tenant: str | None, endpoint: Endpoint | None = None) -> None:
        self._form, self._request, self._endpoint = form, form.request, endpoint
        self._posted: Mapping[str, str] = self._request.POST if self._request.method == "POST" else {}
        typed = self._posted.get("tenant", self._request.query("tenant")).strip()
        self._tenant = tenant or (typed if is_name(typed) else "")
        self.is_requested = "preview" in self._posted

    def values(self) -> dict[str, Any]:
        """Run the preview if one was requested, and return the template variables for `endpoint_form.jinja2`."""
        with self._request.store.read() as tx:
            recent = previews.recent_messages(tx, self._tenant) if self._tenant else []
            offered = offered_types(self._request, tx) if self._tenant != SYSTEM_TENANT else []
        examples = {_EXAMPLE + each.name: each.name for each in offered if each.example}
        chosen = self._posted.get("sample") or next(iter([*(each.id for each in recent), *examples]), "")
        trial, problem = None, ""
        if self.is_requested:
            try:
                trial = self._run_trial(chosen)
            except Refused as refusal:
                problem = refusal.cause
        return {
            "starting_points": STARTING_POINTS,
            "starting_point": self._posted.get("starting_point"),
            "recent": recent,
            "examples": examples,
            "chosen": chosen,
            "used": self.is_requested,
            "trial": trial,
            "problem": problem,
        }

    def _run_trial(self, chosen: str) -> Trial | None:
        form = self._form
        form.fill_in(list(self._posted.items()))
        # Keep the posted fingerprints, so that a later save still detects other people's changes. See `EditForm`.
        form.shown = self._posted.get("shown", form.shown)
        if self._posted["preview"] == "start":
            self._insert_starting_point()
        values = self._read("listed_types", "event_types", "headers", "filter", "template")
        if values is None or not chosen:
            return None
        with self._request.store.read() as tx:
            sample, headers = self._sample(tx, chosen), self._unmasked(tx, values["headers"])
        if not chosen.startswith(_EXAMPLE):
            record_look(self._request, sample.tenant, sample.message_id)
        return Trial(
            sample,
            subscribed=wants([*values["listed_types"], *values["event_types"]], sample.event_type),
            matched=bool(matching([(sample.payload, [wanted])], self._tenant)[0])
            if (wanted := values["filter"])
            else None,
            preview=previews.preview(self._request.store.settings, sample, values["template"], headers),
        )

    def _insert_starting_point(self) -> None:
        if not (point := STARTING_POINTS.get(self._posted.get("starting_point", ""))):
            raise Refused("Choose a starting point first.")
        lines = (self._form["headers"].cstruct or "").splitlines()
        kept = [line for line in lines if line.partition(":")[0].strip().lower() != "content-type"]
        own = [f"Content-Type: {point.content_type}"] if point.content_type else []
        self._form["template"].cstruct, self._form["headers"].cstruct = point.template, "\n".join(kept + own)

    def _read(self, *names: str) -> Values | None:
        """Validate and return only the named fields, since the others may still be empty during a preview.

        If any named field is invalid, mark it in the form and return None.
        """
        form, values = self._form, {}
        error = colander.Invalid(form.schema)
        for name in names:
            try:
                values[name] = form.schema[name].deserialize(form[name].cstruct)
            except Invalid as refusal:
                form.schema.add_refusal(error, refusal)
            except colander.Invalid as fault:
                error.add(fault, form.schema.children.index(fault.node))
        if not error.children:
            return values
        form.widget.handle_error(form, error)
        self._request.response.status_code = 422
        return None

    def _sample(self, tx: Transaction, chosen: str) -> Sample:
        if chosen.startswith(_EXAMPLE):
            if (event_type := visible_type(self._request, tx, chosen.removeprefix(_EXAMPLE))) and event_type.example:
                return Sample(self._tenant, new_id("msg", tx.now), event_type.name, event_type.example)
        elif self._tenant:
            with suppress(Refused):
                message = find(tx, Message, self._tenant, chosen)
                return Sample(self._tenant, message.id, message.event_type, payload_of(tx, self._tenant, message.id))
        raise Refused("That message or example is not available. Choose another.")

    def _unmasked(self, tx: Transaction, typed: Mapping[str, str]) -> dict[str, str]:
        """Return the typed headers, with each masked value replaced by the stored value.

        The preview uses the headers only to decide whether the body must be JSON, and never displays them.
        """
        stored = tx.vault.unseal(self._endpoint.id, self._endpoint.sealed).headers if self._endpoint else {}
        kept = {name.lower(): value for name, value in stored.items()}
        return {name: kept.get(name.lower(), value) if value == MASK else value for name, value in typed.items()}
