"""The fields that a user may set on an endpoint, and the checks that each value must pass."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypedDict, cast

from ..db.models import Endpoint
from ..db.store import Transaction
from ..errors import Faults, Invalid, quoted
from ..protocol.certificates import check_key, clean_tls
from ..protocol.headers import can_be_sent, clean_headers, clean_signature_header
from ..protocol.oauth import clean_oauth
from ..protocol.outcomes import clean_accepted_statuses
from ..protocol.urls import MASK, check_destination, parse_url
from ..settings import Settings
from ..settings.schema import MAX_RATE_LIMIT
from ..shaping.filters import clean_filter
from ..shaping.rendering import check_template
from ..signing.schemes import Rfc9421, TextSecretScheme, schemes, share_a_secret
from ..values.names import clean_patterns, clean_text, clean_uid
from ..values.statuses import EndpointKind
from .draft import Draft
from .signing_keys import key_from_secret, scheme_of

MAX_DESCRIPTION = 2000
MAX_KEY_ID = 255
MIN_TIMEOUT = 0.1


class Fields(TypedDict, total=False):
    """The fields that a user may set on an endpoint. A field that is left out keeps its stored value.

    Secret values are kept too when they are sent back masked: a header value or URL credentials given as `MASK`, and
    the secret part of `tls` or `oauth` when it is masked or left out.

    When the URL changes to another origin, each of these secret values must be given again or removed. Otherwise
    somebody who may edit the endpoint could have the secrets sent to their own server.
    """

    kind: str
    url: str
    uid: str | None
    description: str
    event_types: Sequence[str]
    headers: Mapping[str, str]
    signing: str
    secret: str | None
    key_id: str | None
    signature_header: str | None
    rate_limit_per_minute: int | None
    ordered: bool | None
    filter: bytes | None  # a JSON document
    template: str | None
    timeout: float | None
    accepted_statuses: Sequence[int] | None
    tls: Mapping[str, str | None] | None
    oauth: Mapping[str, str | None] | None


_FIELD_ORDER = list(Fields.__annotations__)


def refusals(tx: Transaction, current: Endpoint | None, fields: Fields) -> list[Invalid]:
    """Return the error of every invalid field, so that a form can show all of them at once. Nothing is stored.

    `current` is the endpoint that is being edited, or None for a new endpoint. The rules in `tenant_limits` are not
    checked here, but only when the endpoint is saved.
    """
    return list(_apply_each(tx, Draft.of(current, tx.vault) if current else Draft(tenant=""), fields))


def would_change(tx: Transaction, current: Endpoint, fields: Fields) -> bool:
    """Return whether saving `fields` would change the endpoint, without querying the database.

    Raises `Invalid` for the first invalid field.
    """
    return bool(apply_changes(tx, Draft.of(current, tx.vault), fields))


def apply_changes(tx: Transaction, draft: Draft, fields: Fields) -> list[str]:
    """Apply the fields to the draft like `apply_fields`, and return the names of the fields whose values changed."""
    before = _comparable_values(draft)
    apply_fields(tx, draft, fields)
    return [name for name, value in _comparable_values(draft).items() if value != before[name]]


def apply_fields(tx: Transaction, draft: Draft, fields: Fields) -> None:
    """Validate the fields and set them on the draft. Raises `Invalid` for the first invalid field."""
    for refusal in _apply_each(tx, draft, fields):
        raise refusal


def fields_from_json(given: Mapping[str, Any]) -> Fields:
    """Convert decoded JSON to `Fields`. A null clears its field, but a blank `kind` or `signing` is ignored."""
    empty = {"url": "", "description": "", "event_types": [], "headers": {}}
    sent = {name: empty.get(name) if value is None else value for name, value in given.items()}
    return cast(Fields, {name: value for name, value in sent.items() if value or name not in ("kind", "signing")})


def run_slow_checks(tenant: str, fields: Fields) -> None:
    """Run the slow checks, of the TLS private key and of the template, before a write transaction is opened.

    Their results are cached, so validating the same fields inside the transaction is then fast.
    """
    check_key(fields.get("tls") or {})
    check_template(tenant, fields.get("template"))


def masked_fields(endpoint: Endpoint | Draft) -> dict[str, Any]:
    """Return the endpoint's fields with their secret parts masked. Saving these values again changes nothing."""
    return {
        "kind": endpoint.kind,
        "url": endpoint.url,
        "signing": endpoint.signing,
        "signature_header": endpoint.signature_header,
        "template": endpoint.template,
        "timeout": endpoint.timeout,
        "tls": endpoint.tls,
        "oauth": endpoint.oauth,
        "uid": endpoint.uid,
        "description": endpoint.description,
        "event_types": endpoint.event_types,
        "filter": endpoint.filter,
        "key_id": endpoint.key_id,
        "rate_limit_per_minute": endpoint.rate_limit_per_minute,
        "ordered": endpoint.ordered,
        "accepted_statuses": endpoint.accepted_statuses,
        "headers": dict.fromkeys(endpoint.header_names, MASK),
    }


def _comparable_values(draft: Draft) -> dict[str, object]:
    """Return the value of each field including its secret parts, for detecting which fields an edit changes."""
    secrets = draft.secrets
    unmasked = {"url": (draft.url, secrets.userinfo), "headers": secrets.headers, "secret": secrets.key}
    return {**masked_fields(draft), **unmasked, "tls": secrets.tls, "oauth": secrets.oauth}


def _apply_each(tx: Transaction, draft: Draft, given: Fields) -> Iterator[Invalid]:
    """Set each valid field on the draft and yield the error of each invalid one, in the order of `Fields`."""
    stored: Fields = {} if draft.kind else {"kind": EndpointKind.PUSH}
    # A new URL or signing scheme can make these stored values invalid, so they are validated again.
    if "url" in given and draft.tls:
        stored["tls"] = draft.tls
    if "url" in given and draft.oauth:
        stored["oauth"] = draft.oauth
    if "signing" in given and draft.signature_header:
        stored["signature_header"] = draft.signature_header
    fields, secrets, moved = stored | given, draft.secrets, False
    for name in sorted(fields, key=_FIELD_ORDER.index):
        try:
            match name:
                case "kind":
                    _apply_kind(draft, fields["kind"])
                case "url" | "tls" | "oauth" if draft.kind == EndpointKind.PULL:
                    _refuse_for_pulling(name, fields.get(name))
                case "url":
                    moved = _apply_url(tx.settings, draft, fields["url"])
                    if moved and "headers" not in fields:
                        _refuse_to_move_headers(list(secrets.headers))
                case "uid":
                    draft.uid = clean_uid(fields["uid"])
                case "description":
                    draft.description = clean_text(fields["description"], "description", MAX_DESCRIPTION)
                case "event_types":
                    draft.event_types = clean_patterns(fields["event_types"])
                case "headers":
                    secrets.headers = _clean_headers(fields["headers"], secrets.headers, moved=moved)
                    draft.header_names = list(secrets.headers)
                case "signing":
                    _apply_signing(draft, fields["signing"], fields.get("secret"))
                case "secret":
                    _apply_secret(draft, fields["secret"])
                case "key_id":
                    draft.key_id = _clean_key_id(fields["key_id"])
                case "signature_header":
                    _apply_signature_header(draft, fields["signature_header"])
                case "rate_limit_per_minute":
                    draft.rate_limit_per_minute = _clean_rate_limit(fields["rate_limit_per_minute"])
                case "ordered":
                    draft.ordered = bool(fields["ordered"])
                case "filter":
                    draft.filter = clean_filter(fields["filter"])
                case "template":
                    draft.template = check_template(draft.tenant, fields["template"])
                case "timeout":
                    _apply_timeout(tx.settings, draft, fields["timeout"])
                case "accepted_statuses":
                    draft.accepted_statuses = clean_accepted_statuses(fields["accepted_statuses"])
                case "tls":
                    secrets.tls = clean_tls(fields["tls"], secrets.tls, tx.now, moved=moved)
                    draft.tls = secrets.tls.shown() if secrets.tls else None
                case "oauth":
                    policy, allow_http = tx.settings.address_policy, tx.settings.allow_http
                    secrets.oauth = clean_oauth(fields["oauth"], secrets.oauth, policy, allow_http, moved=moved)
                    draft.oauth = secrets.oauth.shown() if secrets.oauth else None
                case _:
                    raise NotImplementedError(f"The field {name} has no validation.")
        except Invalid as refusal:
            yield refusal


def _apply_kind(draft: Draft, given: str) -> None:
    if (kind := given.strip().lower()) not in set(EndpointKind):
        raise Invalid("kind", f"{quoted(given)} is not one of {', '.join(EndpointKind)}.")
    if draft.kind not in ("", kind):
        raise Invalid("kind", f"is {draft.kind} and cannot be changed; add another endpoint.")
    draft.kind = kind


def _refuse_for_pulling(name: str, value: Any) -> None:
    """Raise `Invalid` unless this field, which says where or how to connect, is blank."""
    if any((part or "").strip() for part in (value.values() if isinstance(value, Mapping) else [value])):
        raise Invalid(name, "must be left out for a pull endpoint, to which no request is made.")


def _clean_key_id(given: str | None) -> str | None:
    key_id = clean_text(given or "", "key_id", MAX_KEY_ID)
    if not (can_be_sent(key_id) and key_id.isprintable()):
        raise Invalid("key_id", "must be one line of ASCII, because it is sent in a header.")
    return key_id or None


def _clean_rate_limit(limit: int | None) -> int | None:
    if not 0 <= (limit or 0) <= MAX_RATE_LIMIT:
        raise Invalid("rate_limit_per_minute", f"must be from 0 (no limit) to {MAX_RATE_LIMIT:,}.")
    return limit


def _apply_signing(draft: Draft, given: str | None, secret: str | None) -> None:
    """Set the signing scheme. Generate a key if the scheme cannot use the old key and no `secret` is given."""
    if (signing := scheme_name(given, draft.signing)) != draft.signing:
        if draft.kind == EndpointKind.PULL and isinstance(schemes()[signing], Rfc9421):
            raise Invalid("signing", f"{signing} signs the URL, which a pull endpoint does not have; choose another.")
        keeps_key = share_a_secret(draft.signing, signing)
        draft.signing = signing
        if not (keeps_key or (secret or "").strip()):
            _replace_key(draft, scheme_of(draft).new_key())


def _apply_secret(draft: Draft, given: str | None) -> None:
    if (given or "").strip():
        _replace_key(draft, key_from_secret(scheme_of(draft), given))


def _apply_signature_header(draft: Draft, given: str | None) -> None:
    """Set the custom name of the signature header, which only some signing schemes allow.

    With any other scheme, a new name is refused, and a name that was stored earlier is dropped.
    """
    name = clean_signature_header(given)
    if name and not isinstance(schemes().get(draft.signing), TextSecretScheme):
        if name != draft.signature_header:
            raise Invalid("signature_header", "is only for the schemes github and stripe.")
        name = None
    draft.signature_header = name


def _apply_timeout(settings: Settings, draft: Draft, seconds: float | None) -> None:
    most = settings.max_endpoint_timeout.total_seconds()
    # An unchanged timeout is accepted even if the limit has been lowered since, so that it does not block other edits.
    # The current limit is applied when a request is sent.
    if seconds is not None and seconds != draft.timeout and not MIN_TIMEOUT <= seconds <= most:
        problem = f"must be from {MIN_TIMEOUT:g} to {most:g} seconds."
        raise Invalid("timeout", problem, hint="The limit is the setting max_endpoint_timeout.")
    draft.timeout = seconds


def _replace_key(draft: Draft, key: bytes) -> None:
    if key != draft.secrets.key:
        draft.secrets.key, draft.secrets.previous_key, draft.grace_ends_at = key, None, None


def _apply_url(settings: Settings, draft: Draft, text: str) -> bool:
    """Set the URL and its credentials, and return whether the URL has changed to another origin."""
    url = parse_url(text)
    moved = bool(draft.url) and url.origin != parse_url(draft.url).origin
    if url.masked != draft.url:
        check_destination(url, settings.address_policy, settings.allow_http)
    if url.userinfo != MASK:
        draft.secrets.userinfo = url.userinfo
    elif not draft.secrets.userinfo or moved:
        raise Invalid("url", f"has {MASK} for its credentials; for a new host, type them again.")
    draft.url = url.masked
    return moved


def _clean_headers(given: Mapping[str, str], stored: Mapping[str, str], *, moved: bool) -> dict[str, str]:
    """Validate the headers, and return them with each masked value replaced by its stored value.

    `moved` says that the URL has changed to another origin, in which case masked values are refused.
    """
    faults, kept = Faults(), {name.lower(): value for name, value in stored.items()}
    with faults.collecting():
        headers = clean_headers(given)
    masked = [name.strip() for name, value in given.items() if value.strip() == MASK]
    for name in masked:
        if name.lower() not in kept:
            faults.add("headers", f"{quoted(name)} has the masked value {MASK}; give the real one.")
    if moved:
        with faults.collecting():
            _refuse_to_move_headers([name for name in masked if name.lower() in kept])
    faults.raise_any()
    return {name: kept[name.lower()] if value == MASK else value for name, value in headers.items()}


def _refuse_to_move_headers(hidden: Sequence[str]) -> None:
    if hidden:
        names = ", ".join(map(quoted, hidden))
        raise Invalid("headers", f"for a new host, each value must be given again, or its header removed: {names}.")


def scheme_name(given: str | None, current: str) -> str:
    if given is None or given == current:
        return current
    for name in schemes():
        if name.lower() == given.strip().lower():
            return name
    raise Invalid("signing", f"{quoted(given)} is not one of {', '.join(schemes())}.")
