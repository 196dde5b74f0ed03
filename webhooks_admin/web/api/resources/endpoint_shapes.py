"""The JSON bodies of the endpoint routes, with the descriptions that the API reference shows for their fields."""

from typing import Annotated

from msgspec import UNSET, Meta, Raw, Struct, UnsetType, field

from ....endpoints import signing_keys
from ....endpoints.states import State
from ....protocol.urls import MASK
from ....values.statuses import DisabledReason, EndpointKind
from ..reading import Input
from ..shapes import EventTypeName, Moment, NextCursor, Paging, Payload, one_of

Kind = Annotated[
    str,
    Meta(
        description="A `push` endpoint (the default) gets requests at its `url`. A `pull` endpoint has no URL, and its "
        "consumer comes for the deliveries. The kind never changes."
    ),
    one_of("EndpointKind", EndpointKind),
]
Url = Annotated[
    str | None,
    Meta(
        description="A `push` endpoint needs one, and a `pull` endpoint has none. "
        f"Credentials in the URL are sent as Basic authentication and shown as `{MASK}`. "
        "A key with the scope `read` sees only the URL's origin.",
        examples=["https://example.com/webhooks"],
    ),
]
Uid = Annotated[
    str | None,
    Meta(
        description="Your own name for the endpoint. It must be unique in the tenant, be written like a tenant id, "
        "and not start with `ep_`."
    ),
]
Enabled = Annotated[
    bool, Meta(description="False creates the endpoint disabled. It is ignored if the endpoint exists.")
]
EventTypes = Annotated[
    list[str],
    Meta(description="The event types to send: exact types, prefixes such as `invoice.*`, or `*`. Empty means all."),
]
Headers = Annotated[
    dict[str, str],
    Meta(
        description=f"Headers to add to each request. Their values are shown as `{MASK}`; "
        f"sending `{MASK}` back keeps the stored value."
    ),
]
Signing = Annotated[
    str,
    Meta(
        description="The signing scheme: `standard` (the default), `ed25519`, `rfc9421`, `svix`, `github`, `stripe`, "
        "or a scheme from an installed plugin."
    ),
]
OwnSecret = Annotated[
    str | None,
    Meta(
        description="The signing secret: `whsec_` followed by 16 to 75 bytes in base64. For `github` and `stripe` it "
        "is any text of 8 to 256 characters. If it is omitted, a secret is generated."
    ),
]
KeyId = Annotated[str | None, Meta(description="The `keyid` of `rfc9421` signatures.")]
RateLimit = Annotated[
    int | None,
    Meta(description="The most requests per minute. 0 means no limit, and null uses the installation's setting."),
]
Ordered = Annotated[
    bool, Meta(description="If true, messages with the same `ordering_key` are sent one at a time, in order.")
]
Filter = Annotated[
    Raw,  # It stays raw JSON, because parsing could round its numbers.
    Meta(
        description="Only payloads that match this filter are sent. A filter has the same structure as the payload, "
        "and can use operators such as `$gte`.",
        examples=[{"region": "eu", "total": {"$gte": 100}}],
        extra_json_schema={"type": ["object", "null"]},
    ),
]
Template = Annotated[
    str | None,
    Meta(
        description="A Jinja template that builds the request body from `payload`, `event_type`, `message_id`, "
        "`timestamp` and `tenant`. A key with the scope `read` sees null.",
        examples=['{"text": {{ event_type | tojson }}}'],
    ),
]
SignatureHeader = Annotated[
    str | None, Meta(description="Renames the signature header of the `github` and `stripe` schemes.")
]
Timeout = Annotated[
    float | None,
    Meta(description="The timeout of one attempt in seconds, up to `max_endpoint_timeout`. Null uses `total_timeout`."),
]
AcceptedStatuses = Annotated[
    list[int], Meta(description="3xx and 4xx statuses that count as success.", examples=[[409]])
]
Certificate = Annotated[str | None, Meta(description="A client certificate in PEM, with its chain.")]
Authority = Annotated[str | None, Meta(description="CA certificates in PEM that are trusted for this endpoint only.")]
TokenUrl = Annotated[
    str,
    Meta(
        description="The URL of the token server. The same rules apply as for the endpoint's URL.",
        examples=["https://example.com/token"],
    ),
]
AuthMethod = Annotated[
    str,
    Meta(
        description="How the client id and secret are sent: in a header with `basic` (the default), "
        "or in the form body with `post`."
    ),
]


class TlsInput(Input):
    """Replaces all the endpoint's TLS settings, except that an omitted `key` keeps the stored key."""

    certificate: Certificate = None
    key: Annotated[
        str | None,
        Meta(
            description="The certificate's unencrypted private key in PEM. "
            "You must send it again when `url` changes to another origin."
        ),
    ] = None
    ca: Authority = None


class OAuthInput(Input):
    """Settings for the OAuth client credentials grant. An omitted `client_secret` is kept; all else is replaced."""

    token_url: TokenUrl | None = None
    client_id: str | None = None
    client_secret: Annotated[
        str | None,
        Meta(description="You must send the secret again when `url` or `token_url` changes to another origin."),
    ] = None
    scope: str | None = None
    audience: str | None = None
    auth_method: AuthMethod | None = None


class EndpointOptions(Input, kw_only=True):
    kind: Kind | UnsetType | None = UNSET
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


class NewEndpoint(EndpointOptions):
    url: Url | UnsetType = UNSET
    enabled: Enabled | None = None


class EndpointChanges(EndpointOptions):
    url: Url | UnsetType = UNSET


class WantedEndpoint(EndpointChanges):
    enabled: Enabled | None = None


STATES_BY_NAME = {
    "active": [State.HEALTHY],
    "failing": [State.FAILING, State.CANNOT_SIGN],
    "paused": [State.PAUSED],
    "disabled": [State.DISABLED],
}
StateName = Annotated[
    str,
    Meta(
        description="An endpoint's state is the first of these that applies: `disabled`, `paused`, `failing` (its "
        "latest attempt failed, or its requests cannot be signed), `active`."
    ),
    one_of("EndpointState", STATES_BY_NAME),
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
                description="For how many seconds requests are still signed with the old key. "
                "The default is the `rotation_grace` setting.",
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
    kind: Kind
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
    breaker_open: Annotated[
        bool,
        Meta(
            description="True while the circuit breaker holds the endpoint's deliveries back. "
            "An occasional delivery is sent to test whether the receiver has recovered."
        ),
    ]
    disabled_reason: DisabledReason | None
    consecutive_failures: Annotated[
        int, Meta(description="The number of deliveries that have failed since the last success.")
    ]
    created_at: Moment


Secret = Annotated[str, Meta(description="The secret with which the receiver verifies a symmetric signature.")]
PublicKey = Annotated[str, Meta(description="The public key with which the receiver verifies an `ed25519` signature.")]

Token = Annotated[
    str, Meta(description="The token with which a pull endpoint's consumer pulls. It is shown only once.")
]


class CreatedEndpoint(Endpoint):
    secret: Secret | UnsetType = UNSET
    public_key: PublicKey | UnsetType = UNSET
    pull_token: Token | UnsetType = UNSET


class PullToken(Struct):
    pull_token: Token


class SigningKey(Struct):
    secret: Secret | UnsetType = UNSET
    public_key: PublicKey | UnsetType = UNSET


class EndpointPage(Struct):
    data: list[Endpoint]
    next_cursor: NextCursor


class Retried(Struct):
    queued: Annotated[int, Meta(description="How many waiting deliveries were let go, including held ones.")]
