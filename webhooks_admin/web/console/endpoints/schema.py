"""The schema of the form that adds or edits an endpoint.

Each field has the same name as in `validation.Fields`, and that module validates it. Nested names use an underscore, so
the form's field for `tls.ca` is `tls_ca`."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from math import inf
from typing import cast

import colander

from ....db.models import Endpoint
from ....db.store import Transaction
from ....db.vault import EndpointSecrets
from ....endpoints import tenant_limits, validation
from ....errors import Invalid
from ....protocol.urls import MASK
from ....signing.schemes import Rfc9421, schemes
from ....values.names import clean_name, is_name
from ....values.statuses import EndpointKind
from ..forms import Group, Schema, Values, nodes, refusals_of
from ..forms.typed_secrets import ANYTHING_TYPED
from .field_types import Filter, Headers, Seconds, Statuses, Template

SENDING = Group("Sending")
SHAPING = Group("Filter and template", on_demand=True)
SIGNING = Group("Signing scheme and secret", on_demand=True)
REPLIES = Group("Timeout and accepted replies", on_demand=True)
RESULTS = Group("Accepted results", on_demand=True)  # in place of REPLIES, for a pull endpoint
TLS = Group("Client certificate and private authority", on_demand=True)
OAUTH = Group("OAuth 2.0 token", on_demand=True)

# This maps each nested endpoint field to its secret part, which is stored but never displayed.
NESTED = {"tls": "key", "oauth": "client_secret"}

_SCHEMES = {
    "standard": "Standard Webhooks (shared secret)",
    "ed25519": "Standard Webhooks, Ed25519 (public key)",
    "rfc9421": "HTTP Message Signatures, RFC 9421",
    "svix": "As Svix signs",
    "github": "As GitHub signs",
    "stripe": "As Stripe signs",
}


class Pem(nodes.TextArea):
    group = TLS
    # One file often holds a certificate together with its key, and may be pasted into any of the fields.
    secret_part = re.compile(r"(?s)-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----.*?(?:PRIVATE KEY-----|\Z)")
    attributes: Mapping[str, str] = {"rows": "4", "spellcheck": "false", "autocomplete": "off"}


@colander.deferred
def _about_timeout(node: nodes.Node, bindings: Values) -> str:
    default = bindings["request"].store.settings.total_timeout.total_seconds()
    return f"Seconds for one attempt, up to {_longest_timeout(bindings):g}. Blank means {default:g}."


def _longest_timeout(bindings: Values) -> float:
    """Return the longest timeout, in seconds, that the visitor may set.

    A hanging request occupies a concurrency slot that other tenants share. A customer therefore cannot exceed the
    default timeout, or a longer one that an operator has already set for the endpoint.
    """
    settings, endpoint = bindings["request"].store.settings, bindings["endpoint"]
    most = settings.max_endpoint_timeout.total_seconds()
    granted = max(settings.total_timeout.total_seconds(), (endpoint and endpoint.timeout) or 0)
    return min(most, granted) if bindings["request"].in_portal else most


@colander.deferred
def _about_rate_limit(node: nodes.Node, bindings: Values) -> str:
    request, planned = bindings["request"], None
    if bindings["tenant"]:
        with request.store.read() as tx:
            planned = tenant_limits.planned_rate_limit(tx, bindings["tenant"])
    if planned is not None:
        allowed = f"{planned:,}" if planned else "any number"
        return f"Attempts a minute. Blank means as many as the plan allows, which is {allowed}."
    if request.in_portal:
        return "Attempts a minute. You can lower it, but not raise it again."
    if bindings["kind"] == EndpointKind.PULL:
        return "Deliveries that can be pulled in a minute. 0 or blank is no limit."
    default = request.store.settings.rate_limit_per_minute or "no limit"
    return f"Attempts a minute. 0 is no limit. Blank means {default}, and no limit for alerts."


@colander.deferred
def _schemes(node: nodes.Node, bindings: Values) -> dict[str, str]:
    # The endpoint's current scheme is always offered, even if its plugin has been uninstalled.
    current = [bindings["endpoint"].signing] if bindings["endpoint"] else []
    is_pull = bindings["kind"] == EndpointKind.PULL
    usable = [name for name, scheme in schemes().items() if not (is_pull and isinstance(scheme, Rfc9421))]
    return {name: _SCHEMES.get(name, name) for name in (*usable, *current)}


class EndpointSchema(Schema):
    """The fields of the endpoint form.

    Bind the schema with `endpoint` (None when adding an endpoint), `kind`, `tenant` (None to show a field for the
    tenant) and `offered` (the event types to show as checkboxes).
    """

    tenant = nodes.Text(
        description="Your own id for the customer.", missing=nodes.REQUIRED, validator=nodes.checked_by(clean_name)
    )
    url = nodes.Text(
        title="URL",
        missing=nodes.REQUIRED,
        attributes={"placeholder": "https://example.com/webhooks", "inputmode": "url"},
    )
    description = nodes.TextArea(attributes={"rows": "2"})
    uid = nodes.Text(description="Optional. Your own name for it, which the API takes in place of its id.")
    listed_types = nodes.Checkboxes(title="Event types", options=colander.deferred(lambda _, bound: bound["offered"]))
    event_types = nodes.Words(
        title="Other event types",
        adds_to="listed_types",
        description=(
            "Names or patterns such as invoice.*, separated by commas. With none chosen, the endpoint gets every type."
        ),
    )
    headers = Headers(
        group=SENDING,
        description=f"Write one header on each line, as Name: value. {MASK} keeps a stored value.",
        attributes={"spellcheck": "false"},
    )
    rate_limit_per_minute = nodes.WholeNumber(group=SENDING, title="Rate limit", description=_about_rate_limit)
    ordered = nodes.Checkbox(
        group=SENDING,
        title="Send in order",
        description="Messages with the same ordering key go one at a time. One that fails holds back those after it.",
    )
    filter = Filter(
        group=SHAPING,
        description=(
            "JSON shaped like the payloads to send. Blank sends all. Operators: $eq, $neq, $gt, $gte, $lt, $lte, $in, "
            "$nin, $startsWith, $endsWith, $exists, $and, $or, $not."
        ),
        attributes={"rows": "4", "spellcheck": "false", "placeholder": '{"region": "eu", "total": {"$gte": 100}}'},
    )
    template = Template(
        group=SHAPING,
        description=(
            "The body, in Jinja's language. It sees payload, event_type, message_id, timestamp and tenant. "
            "Put each value through tojson, or through e in XML. Blank sends the payload as it is."
        ),
        attributes={"rows": "12", "spellcheck": "false", "placeholder": '{"text": {{ payload.name | tojson }}}'},
    )
    signing = nodes.Choice(
        group=SIGNING, title="Signing scheme", options=_schemes, default="standard", missing="standard"
    )
    key_id = nodes.Text(group=SIGNING, title="Key id", description="Needed for RFC 9421 only.")
    signature_header = nodes.Text(
        group=SIGNING, title="Signature header", description="Another name for the header, for GitHub and Stripe only."
    )
    secret = nodes.Text(
        group=SIGNING,
        description="Leave blank to have one made. For GitHub and Stripe it may be any text.",
        attributes={"placeholder": "whsec_…"},
    )
    timeout = Seconds(group=REPLIES, description=_about_timeout)
    accepted_statuses = Statuses(
        group=REPLIES,
        title="Accepted statuses",
        description="3xx and 4xx replies that count as success, such as 302, 409.",
    )
    tls_certificate = Pem(title="Client certificate", description="In PEM, with its chain. Empty it to use none.")
    tls_key = Pem(
        title="Private key",
        description=f"In PEM, without a passphrase. It is never shown again; {MASK} keeps it.",
        secret_part=ANYTHING_TYPED,
    )
    tls_ca = Pem(
        title="Authority",
        description="In PEM. Needed if the receiver's certificate comes from a private certificate authority.",
    )
    oauth_token_url = nodes.Text(
        group=OAUTH,
        title="Token URL",
        description="Issues access tokens by the client credentials grant. Clear all these fields to turn OAuth off.",
        attributes={"inputmode": "url"},
    )
    oauth_client_id = nodes.Text(group=OAUTH, title="Client id")
    oauth_client_secret = nodes.Text(
        group=OAUTH,
        title="Client secret",
        description=f"It is never shown again; {MASK} keeps it.",
        secret_part=ANYTHING_TYPED,
    )
    oauth_scope = nodes.Text(group=OAUTH, title="Scope", description="Optional. Separate several with spaces.")
    oauth_audience = nodes.Text(group=OAUTH, title="Audience", description="Optional.")
    oauth_auth_method = nodes.Choice(
        group=OAUTH,
        title="Send the id and secret",
        options={"basic": "In a Basic header", "post": "In the form"},
        default="basic",
    )

    def after_bind(self, schema: Schema, bindings: Values) -> None:
        if bindings["tenant"]:
            del self["tenant"]
        if self.request.in_portal:
            del self["uid"]  # the company's own code finds the endpoint by its uid, so a customer must not change it
        if bindings["kind"] == EndpointKind.PULL:
            for node in list(self):
                if node.name in ("url", "key_id", "timeout") or node.group in (TLS, OAUTH):
                    del self[node.name]
            self["accepted_statuses"].group = RESULTS
        if not bindings["offered"]:
            self["event_types"].title = "Event types"
        if endpoint := bindings["endpoint"]:
            del self["secret"]  # an existing secret is changed by rotating it, which has a grace period
            self["signing"].description = "The key is replaced at once, except among standard, svix and rfc9421."
            self["signing"].missing = endpoint.signing

    def refusals(self, values: Values) -> Iterator[Invalid]:
        current = self.bindings["endpoint"]
        with self.request.store.read() as tx:
            fields = to_fields({**values, "kind": self.bindings["kind"]}, current)
            timeout, longest = fields.get("timeout"), _longest_timeout(self.bindings)
            if self.request.in_portal and timeout and timeout > longest and timeout != (current and current.timeout):
                del fields["timeout"]  # otherwise validation would add a second error that names the operator's limit
                yield Invalid("timeout", f"can be {longest:g} s at most here.")
            if "headers" not in values:
                # The typed headers could not be parsed. Leaving the field out would mean "keep the stored headers".
                fields["headers"] = {}
            yield from validation.refusals(tx, current, fields)
            tenant, uid = self.bindings["tenant"] or values.get("tenant"), values.get("uid", "")
            if tenant and is_name(uid) and uid != (current and current.uid):
                yield from refusals_of(tenant_limits.check_uid_is_free, tx, tenant, uid)
            if self.request.tenant and "rate_limit_per_minute" in values:
                yield from refusals_of(self._check_customers_rate_limit, tx, tenant, values["rate_limit_per_minute"])

    def _check_customers_rate_limit(self, tx: Transaction, tenant: str, limit: int | None) -> None:
        """Keep a customer within the plan's rate limit. If the plan has none, a customer may only lower the limit."""
        stored = self.bindings["endpoint"] and self.bindings["endpoint"].rate_limit_per_minute
        if limit == stored:
            return
        if (planned := tenant_limits.planned_rate_limit(tx, tenant)) is not None:
            tenant_limits.check_customers_rate_limit(limit, planned)
            return
        in_force = partial(tx.settings.rate_limit, tenant, kind=self.bindings["kind"])
        if (in_force(limit) or inf) > (ceiling := in_force(stored) or inf):
            raise Invalid("rate_limit_per_minute", f"must be from 1 to {ceiling:,}; it cannot be raised here.")

    def with_field_name(self, refusal: Invalid) -> Invalid:
        if refusal.root.partition(".")[0] in NESTED:
            return Invalid(refusal.root.replace(".", "_"), refusal.problem, hint=refusal.hint)
        return refusal


def masked_values(secrets: EndpointSecrets) -> Values:
    """Return the secret values that the form displays as `MASK`, keyed by field name."""
    nested = {f"{name}_{hidden}": getattr(getattr(secrets, name), hidden, None) for name, hidden in NESTED.items()}
    return {"url": secrets.userinfo, "headers": secrets.headers, **nested}


def to_values(endpoint: Endpoint, offered: Mapping[str, str]) -> Values:
    """Convert a stored endpoint to the form's values, with its secrets masked."""
    fields = validation.masked_fields(endpoint)
    del fields["kind"]  # it never changes
    for name, hidden in NESTED.items():
        parts = fields.pop(name) or {}
        fields |= {f"{name}_{part}": value for part, value in parts.items()}
        if parts.get("certificate") or parts.get("client_id"):
            fields[f"{name}_{hidden}"] = MASK
    return {
        **fields,
        "listed_types": {name for name in endpoint.event_types if name in offered},
        "event_types": [name for name in endpoint.event_types if name not in offered],
    }


def to_fields(values: Values, current: Endpoint | None) -> validation.Fields:
    """Convert the form's values to the fields that creating or updating an endpoint takes."""
    fields = {name: value for name, value in values.items() if name not in ("tenant", "listed_types")}
    for name in NESTED:
        parts = [field for field in fields if field.startswith(f"{name}_")]
        fields[name] = {part.removeprefix(f"{name}_"): fields.pop(part) for part in parts}
    patterns = [*sorted(values.get("listed_types", ())), *values.get("event_types", ())]
    # Keep the stored order if the same event types are chosen, so that the audit log reports no change.
    fields["event_types"] = current.event_types if current and set(patterns) == set(current.event_types) else patterns
    return cast(validation.Fields, fields)
