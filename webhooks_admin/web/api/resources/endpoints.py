"""Endpoints, their signing keys and turning them off and on."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, Raw, Struct, UnsetType, field

from ....db import models
from ....db.disclosure import secrets_are_visible
from ....db.lookup import find_endpoint
from ....db.store import Transaction
from ....endpoints import creating, editing, lifecycle, listing, signing_keys, upserting, validation
from ....endpoints.states import State
from ....errors import Invalid, quoted
from ....protocol.urls import MASK
from ....publishing import alerts, publisher
from ....queue.gate import Gate
from ....values.names import SYSTEM_TENANT
from ....values.statuses import DisabledReason
from ..operations import TENANT, Call, Resource
from ..reading import Input
from ..shapes import EventTypeName, Moment, NextCursor, Paging, Payload
from .messages import Message, show_message

resource = Resource(
    "Endpoints",
    "An endpoint is a URL of one tenant, with its signing key and the events it wants. "
    "In a path, its `uid` serves as its `id`.",
)

ENDPOINT = TENANT + "/endpoints/{id}"

Url = Annotated[
    str,
    Meta(
        description=f"Credentials in it are sent as Basic authentication and shown as `{MASK}`. "
        "A `read` key gets only its origin.",
        examples=["https://example.com/webhooks"],
    ),
]
Uid = Annotated[
    str | None,
    Meta(description="Your own name for it: unique in the tenant, written like a tenant id, not starting with `ep_`."),
]
Enabled = Annotated[bool, Meta(description="False makes it disabled. An endpoint that exists already stays as it is.")]
EventTypes = Annotated[
    list[str], Meta(description="Exact types, prefixes such as `invoice.*`, or `*`. Empty means all.")
]
Headers = Annotated[
    dict[str, str], Meta(description=f"Added to each request. Values are shown as `{MASK}`, which keeps them if sent.")
]
Signing = Annotated[
    str,
    Meta(description="`standard` (the default), `ed25519`, `rfc9421`, `svix`, `github`, `stripe` or an installed one."),
]
OwnSecret = Annotated[
    str | None,
    Meta(
        description="`whsec_` and the base64 of 16 to 75 bytes; for `github` and `stripe`, any text of 8 to 256 "
        "characters. Without it, one is generated."
    ),
]
KeyId = Annotated[str | None, Meta(description="The `keyid` of `rfc9421` signatures.")]
RateLimit = Annotated[int | None, Meta(description="0 is no limit; null leaves it to the installation's setting.")]
Ordered = Annotated[bool, Meta(description="Messages with the same `ordering_key` go one at a time, and in order.")]
Filter = Annotated[
    Raw,  # since parsing would round its numbers
    Meta(
        description="Only payloads that match it are sent. It is shaped like them, with operators such as `$gte`.",
        examples=[{"region": "eu", "total": {"$gte": 100}}],
        extra_json_schema={"type": ["object", "null"]},
    ),
]
Template = Annotated[
    str | None,
    Meta(
        description="Makes the body, in Jinja's language, from `payload`, `event_type`, `message_id`, `timestamp` and "
        "`tenant`. A `read` key gets null.",
        examples=['{"text": {{ event_type | tojson }}}'],
    ),
]
SignatureHeader = Annotated[str | None, Meta(description="Another name for the header of `github` and `stripe`.")]
Timeout = Annotated[
    float | None,
    Meta(description="Seconds for one attempt, up to `max_endpoint_timeout`; null leaves it to `total_timeout`."),
]
AcceptedStatuses = Annotated[
    list[int], Meta(description="3xx and 4xx statuses that count as success.", examples=[[409]])
]
Certificate = Annotated[str | None, Meta(description="A client certificate in PEM, with its chain.")]
Authority = Annotated[str | None, Meta(description="Authorities in PEM that are trusted for this endpoint alone.")]
TokenUrl = Annotated[str, Meta(description="Checked like the endpoint's URL.", examples=["https://example.com/token"])]
AuthMethod = Annotated[
    str, Meta(description="Where the client's id and secret go: `basic` (the default) in a header, `post` in the form.")
]


class TlsInput(Input):
    """Replaces the endpoint's `tls` as a whole, but for a `key` that is left out."""

    certificate: Certificate = None
    key: Annotated[
        str | None, Meta(description="Its unencrypted key in PEM. A `url` at a new origin needs it again.")
    ] = None
    ca: Authority = None


class OAuthInput(Input):
    """The client credentials grant. Replaces the endpoint's `oauth` as a whole, but for a secret that is left out."""

    token_url: TokenUrl | None = None
    client_id: str | None = None
    client_secret: Annotated[str | None, Meta(description="A `url` or `token_url` at a new origin needs it again.")] = (
        None
    )
    scope: str | None = None
    audience: str | None = None
    auth_method: AuthMethod | None = None


class _Options(Input, kw_only=True):
    uid: Uid | UnsetType = UNSET
    description: str | UnsetType | None = UNSET
    event_types: EventTypes | UnsetType | None = UNSET
    headers: Headers | UnsetType | None = UNSET
    signing: Signing | UnsetType | None = UNSET
    secret: OwnSecret | UnsetType = UNSET
    key_id: KeyId | UnsetType = UNSET
    signature_header: SignatureHeader | UnsetType = UNSET
    rate_limit_per_minute: RateLimit | UnsetType = UNSET
    ordered: Ordered | UnsetType | None = UNSET
    filter: Filter | UnsetType = UNSET
    template: Template | UnsetType = UNSET
    timeout: Timeout | UnsetType = UNSET
    accepted_statuses: AcceptedStatuses | UnsetType | None = UNSET
    tls: TlsInput | UnsetType | None = UNSET
    oauth: OAuthInput | UnsetType | None = UNSET


class NewEndpoint(_Options):
    url: Url
    enabled: Enabled | None = None


class EndpointChanges(_Options):
    url: Url | UnsetType = UNSET


class WantedEndpoint(EndpointChanges):
    enabled: Enabled | None = None


_STATES = {
    "active": [State.HEALTHY],
    "failing": [State.FAILING, State.CANNOT_SIGN],
    "paused": [State.PAUSED],
    "disabled": [State.DISABLED],
}
StateName = Annotated[
    str,
    Meta(
        description="An endpoint is in the first that applies of `disabled`, `paused`, `failing` (its latest attempt "
        "failed, or it cannot sign) and `active`.",
        extra_json_schema={"enum": list(_STATES)},
    ),
]


class StateFilter(Paging):
    state: StateName | None = None


class Rotation(Input):
    secret: OwnSecret = None
    grace: (
        Annotated[
            int,
            Meta(
                ge=0,
                le=int(signing_keys.MAX_GRACE.total_seconds()),
                description="Seconds for which the old key still signs. The default is the `rotation_grace` setting.",
            ),
        ]
        | None
    ) = None


class TestMessage(Input):
    event_type: EventTypeName | None = None
    payload: Payload = field(default_factory=Raw)


class Tls(Struct):
    certificate: Certificate
    ca: Authority


class OAuth(Struct):
    token_url: TokenUrl
    client_id: str
    scope: str | None
    audience: str | None
    auth_method: AuthMethod


class Endpoint(Struct):
    id: str
    uid: Uid
    tenant: str
    url: Url
    description: str
    event_types: EventTypes
    headers: Headers
    signing: Signing
    key_id: KeyId
    signature_header: SignatureHeader
    rate_limit_per_minute: RateLimit
    ordered: Ordered
    filter: Filter
    template: Template
    timeout: Timeout
    accepted_statuses: AcceptedStatuses
    tls: Tls | None
    oauth: OAuth | None
    enabled: bool
    paused: bool
    breaker_open: Annotated[bool, Meta(description="Its deliveries are held, but for a probe now and then.")]
    disabled_reason: DisabledReason | None
    consecutive_failures: Annotated[int, Meta(description="Deliveries that have failed since the last success.")]
    created_at: Moment


Secret = Annotated[str, Meta(description="What the receiver verifies with, for a symmetric scheme.")]
PublicKey = Annotated[str, Meta(description="What the receiver verifies with, for `ed25519`.")]


class CreatedEndpoint(Endpoint):
    secret: Secret | UnsetType = UNSET
    public_key: PublicKey | UnsetType = UNSET


class SigningKey(Struct):
    secret: Secret | UnsetType = UNSET
    public_key: PublicKey | UnsetType = UNSET


class EndpointPage(Struct):
    data: list[Endpoint]
    next_cursor: NextCursor


class Retried(Struct):
    queued: Annotated[int, Meta(description="How many deliveries became due.")]


@resource.operation("POST", TENANT + "/endpoints", 201, once=True, conflicts=["tenant_being_erased"])
def create_endpoint(call: Call, body: NewEndpoint) -> CreatedEndpoint:
    """Create an endpoint"""
    fields = _fields(call, body)
    with call.write() as tx:
        endpoint = creating.create_endpoint(tx, call.tenant, enabled=body.enabled is not False, **fields)
        _give_alerts_a_host(call, tx)
        return _created(call, tx, endpoint)


@resource.operation("PUT", ENDPOINT, other_answers={CreatedEndpoint: 201}, conflicts=["signing", "tenant_being_erased"])
def put_endpoint(call: Call, body: WantedEndpoint) -> Endpoint | CreatedEndpoint:
    """Create or change an endpoint by its uid

    A `uid` that no endpoint has makes one. Otherwise a field that is left out stays as it is, and another `secret` is a
    rotation.
    """
    fields = _fields(call, body)
    with call.write() as tx:
        endpoint, is_new = upserting.put_endpoint(tx, call.tenant, call.id, fields, enabled=body.enabled is not False)
        _give_alerts_a_host(call, tx)
        return _created(call, tx, endpoint) if is_new else Endpoint(**_attributes(call, endpoint))


@resource.operation("GET", TENANT + "/endpoints")
def list_endpoints(call: Call, query: Paging) -> EndpointPage:
    """List endpoints"""
    return _page(call, call.tenant, (), query)


@resource.operation("GET", "/endpoints")
def list_all_endpoints(call: Call, query: StateFilter) -> EndpointPage:
    """List the endpoints of every tenant

    A key that is tied to a tenant gets that tenant's.
    """
    if (state := (query.state or "").lower()) and state not in _STATES:
        raise Invalid("state", f"{quoted(state)} is not one of {', '.join(_STATES)}.")
    return _page(call, call.caller.tenant, _STATES.get(state, ()), query)


@resource.operation("GET", ENDPOINT)
def get_endpoint(call: Call) -> Endpoint:
    """Get an endpoint"""
    with call.read() as tx:
        return Endpoint(**_attributes(call, find_endpoint(tx, call.tenant, call.id)))


@resource.operation("PATCH", ENDPOINT, conflicts=["signing"])
def update_endpoint(call: Call, body: EndpointChanges) -> Endpoint:
    """Change an endpoint

    A field that is left out stays as it is. A new `secret` or `signing` replaces the key at once, with no grace;
    only a change among `standard`, `svix` and `rfc9421` keeps it. A `url` with a new scheme, host or port needs every
    header's value again, or `headers` without it.
    """
    fields = _fields(call, body)
    with call.write() as tx:
        _give_alerts_a_host(call, tx)
        return Endpoint(**_attributes(call, editing.update_endpoint(tx, call.tenant, call.id, **fields)))


@resource.operation("DELETE", ENDPOINT, 204)
def delete_endpoint(call: Call) -> None:
    """Delete an endpoint

    Its waiting deliveries are cancelled, and its history is kept.
    """
    with call.write() as tx:
        lifecycle.delete(tx, call.tenant, call.id)


@resource.operation("GET", ENDPOINT + "/secret", permission="api", conflicts=["signing"])
def get_secret(call: Call) -> SigningKey:
    """Get the signing key

    The one that the receiver verifies with. Each call is written to the audit log.
    """
    with call.write() as tx:
        return SigningKey(**signing_keys.reveal_secret(tx, call.tenant, call.id))


@resource.operation("POST", ENDPOINT + "/rotate-secret", once=True, conflicts=["signing"])
def rotate_secret(call: Call, body: Rotation) -> SigningKey:
    """Rotate the signing key

    The current secret makes no new key. With it, a `grace` that ends sooner than the running one takes its place, so 0
    stops the old key at once.
    """
    grace = None if body.grace is None else timedelta(seconds=body.grace)
    with call.write() as tx:
        return SigningKey(**signing_keys.rotate_secret(tx, call.tenant, call.id, body.secret, grace))


@resource.operation("POST", ENDPOINT + "/test", 202, once=True, conflicts=["tenant_being_erased"])
def send_test(call: Call, body: TestMessage) -> Message:
    """Send a test message

    One attempt, to this endpoint alone, even if it is disabled. Without a `payload`, the event type's example is sent;
    for a key that is tied to a tenant, only that of a described type.
    """
    payload, by_customer = bytes(body.payload) or None, call.caller.tenant is not None
    with call.write() as tx:
        message = publisher.send_test(tx, call.tenant, call.id, body.event_type, payload, by_customer=by_customer)
    return show_message(message)


@resource.operation("POST", ENDPOINT + "/disable")
def disable_endpoint(call: Call) -> Endpoint:
    """Disable an endpoint

    Its waiting deliveries, and new ones, are cancelled. They can be redelivered once it is enabled.
    """
    return _switch(call, lifecycle.disable)


@resource.operation("POST", ENDPOINT + "/enable")
def enable_endpoint(call: Call) -> Endpoint:
    """Enable an endpoint

    Resets its count of failures and resends nothing. A key that is tied to a tenant gets 403 if an operator, a command
    or a key without a tenant disabled it.
    """
    return _switch(call, lifecycle.enable)


@resource.operation("POST", ENDPOINT + "/pause")
def pause_endpoint(call: Call) -> Endpoint:
    """Pause an endpoint

    Its deliveries wait, without using attempts, until it is resumed.
    """
    return _switch(call, lifecycle.pause)


@resource.operation("POST", ENDPOINT + "/resume")
def resume_endpoint(call: Call) -> Endpoint:
    """Resume an endpoint

    A key that is tied to a tenant gets 403 if an operator, a command or a key without a tenant paused it.
    """
    return _switch(call, lifecycle.resume)


@resource.operation("POST", ENDPOINT + "/retry-now", 202, conflicts=["endpoint_not_accepting"])
def retry_now(call: Call) -> Retried:
    """Retry now

    The endpoint's `retrying` deliveries become due.
    """
    with call.write() as tx:
        return Retried(lifecycle.retry_now(tx, call.tenant, call.id))


def _give_alerts_a_host(call: Call, tx: Transaction) -> None:
    # The console's address is better for a link, since the API may be called under a name that browsers cannot reach.
    if call.tenant == SYSTEM_TENANT:
        alerts.remember_console_url(tx, call.request.application_url, replace=False)


def _switch(call: Call, switch: Callable[[Transaction, str, str], models.Endpoint]) -> Endpoint:
    with call.write() as tx:
        return Endpoint(**_attributes(call, switch(tx, call.tenant, call.id)))


def _fields(call: Call, body: _Options) -> validation.Fields:
    given = msgspec.to_builtins(body, enc_hook=bytes, builtin_types=[bytes])  # a `Raw` becomes its bytes
    given.pop("enabled", None)
    fields = validation.fields_from_json(given)
    validation.check_ahead(call.tenant, fields)
    return fields


def _created(call: Call, tx: Transaction, endpoint: models.Endpoint) -> CreatedEndpoint:
    key: dict[str, Any] = signing_keys.receivers_key(tx, endpoint)
    return CreatedEndpoint(**_attributes(call, endpoint), **key)


def _page(call: Call, tenant: str | None, states: Sequence[State], query: Paging) -> EndpointPage:
    with call.read() as tx:
        page = listing.find_endpoints(tx, tenant, states=states, cursor=query.cursor, limit=query.limit)
    return EndpointPage([Endpoint(**_attributes(call, endpoint)) for endpoint in page.items], page.next_cursor)


def _attributes(call: Call, endpoint: models.Endpoint) -> dict[str, Any]:
    fields = {
        **validation.masked_fields(endpoint),
        "template": endpoint.template if secrets_are_visible() else None,
        "filter": Raw(endpoint.filter or "null"),
        "breaker_open": Gate(endpoint, call.request.store.settings).breaker_open,
    }
    return {**{name: getattr(endpoint, name) for name in Endpoint.__struct_fields__ if name not in fields}, **fields}
