"""The endpoint form's fields. Each is named as in `editing.Fields`, whose rules check it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from math import inf
from typing import cast

import colander

from ....errors import Invalid
from ....rules.names import clean_name
from ....rules.signing import schemes
from ....rules.urls import MASK, parse_url
from ....services.endpoints import editing
from ....storage.models import Endpoint
from ..forms import Group, Schema, Values, nodes

SENDING, SIGNING = Group("Sending"), Group("Signing")

_SCHEMES = {
    "standard": "Standard Webhooks (shared secret)",
    "ed25519": "Standard Webhooks, Ed25519 (public key)",
    "rfc9421": "HTTP Message Signatures, RFC 9421",
}


class Patterns(nodes.Text):
    missing = ()

    def parse(self, text: str) -> list[str]:
        return re.findall(r"[^\s,;]+", text)

    def format(self, value: Sequence[str]) -> str:
        return ", ".join(value)


class Headers(nodes.TextArea):
    missing: Mapping[str, str] = {}

    def parse(self, text: str) -> dict[str, str]:
        headers: dict[str, str] = {}
        for number, line in enumerate(text.split("\n"), 1):
            name, colon, value = line.strip().partition(":")
            if name and not colon:
                raise Invalid(self.name, f"line {number} has no colon; write Name: value.")
            if name in headers:
                raise Invalid(self.name, f"line {number} repeats a name.")
            if colon:
                headers[name] = value.strip()
        return headers

    def format(self, value: Mapping[str, str]) -> str:
        return "\n".join(f"{name}: {text}" for name, text in value.items())


@colander.deferred
def _about_rate_limit(node: nodes.Node, bindings: Values) -> str:
    if bindings["request"].in_portal:
        return "Attempts a minute. You can lower it, but not raise it again."
    default = bindings["request"].store.settings.rate_limit_per_minute or "no limit"
    return f"Attempts a minute. 0 is no limit. Blank means {default}."


@colander.deferred
def _schemes(node: nodes.Node, bindings: Values) -> dict[str, str]:
    current = [bindings["endpoint"].signing] if bindings["endpoint"] else []  # which may have been uninstalled
    return {name: _SCHEMES.get(name, name) for name in (*schemes(), *current)}


class EndpointSchema(Schema):
    """Bound to the `endpoint` (None for a new one), its `tenant` (None to ask for it) and the `offered` types."""

    tenant = nodes.Text(
        description="Your own id for the customer.", missing=nodes.REQUIRED, validator=nodes.checked_by(clean_name)
    )
    url = nodes.Text(
        title="URL",
        missing=nodes.REQUIRED,
        attributes={"placeholder": "https://example.com/webhooks", "inputmode": "url"},
    )
    description = nodes.TextArea(attributes={"rows": "2"})
    listed_types = nodes.Checkboxes(title="Event types", options=colander.deferred(lambda _, bound: bound["offered"]))
    event_types = Patterns(
        title="Other event types",
        description=(
            "Names or patterns such as invoice.*, separated by commas. With none chosen, the endpoint gets every type."
        ),
    )
    headers = Headers(
        group=SENDING,
        description=f"One Name: value a line. {MASK} keeps a stored value.",
        attributes={"spellcheck": "false"},
    )
    rate_limit_per_minute = nodes.WholeNumber(group=SENDING, title="Rate limit", description=_about_rate_limit)
    signing = nodes.Choice(group=SIGNING, title="Signing scheme", options=_schemes, missing="standard")
    key_id = nodes.Text(group=SIGNING, title="Key id", description="Needed for RFC 9421 only.")
    secret = nodes.Text(
        group=SIGNING, description="Leave blank to have one made.", attributes={"placeholder": "whsec_…"}
    )

    def after_bind(self, schema: Schema, bindings: Values) -> None:
        if bindings["tenant"]:
            del self["tenant"]
        if not bindings["offered"]:
            self["event_types"].title = "Event types"
        if endpoint := bindings["endpoint"]:
            del self["secret"]  # a rotation changes it, with a grace
            self["signing"].description = "Changing it replaces the key at once."
            self["signing"].missing = endpoint.signing

    def refusals(self, values: Values) -> Iterator[Invalid]:
        current = self.bindings["endpoint"]
        with self.request.store.read() as tx:
            yield from editing.refusals(tx, current, to_fields(values, current))
        if current and _leads_elsewhere(values.get("url"), current) and MASK in values.get("headers", {}).values():
            # Whoever may edit an endpoint could otherwise have the hidden values sent to themselves.
            yield Invalid("headers", f"a value is still {MASK}; for a new host, type it again or remove its line.")
        if self.request.in_portal and "rate_limit_per_minute" in values:
            in_force = tx.settings.rate_limit
            ceiling = in_force(current.rate_limit_per_minute if current else None) or inf
            if (in_force(values["rate_limit_per_minute"]) or inf) > ceiling:
                yield Invalid("rate_limit_per_minute", f"must be from 1 to {ceiling:,}; it cannot be raised here.")


def _leads_elsewhere(url: str | None, current: Endpoint) -> bool:
    try:
        return parse_url(url or "").origin != parse_url(current.url).origin
    except Invalid:
        return False


def to_values(endpoint: Endpoint, offered: Mapping[str, str]) -> Values:
    return {
        **editing.masked_fields(endpoint),
        "listed_types": {name for name in endpoint.event_types if name in offered},
        "event_types": [name for name in endpoint.event_types if name not in offered],
    }


def to_fields(values: Values, current: Endpoint | None) -> editing.Fields:
    fields = {name: value for name, value in values.items() if name not in ("tenant", "listed_types")}
    patterns = [*sorted(values.get("listed_types", ())), *values.get("event_types", ())]
    # In their stored order if they are the same, so that the audit log reports no change.
    fields["event_types"] = current.event_types if current and set(patterns) == set(current.event_types) else patterns
    return cast(editing.Fields, fields)
