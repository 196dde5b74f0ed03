"""The fields that a user may set on an endpoint, and the checks that each value must pass."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, TypedDict, cast

from sqlalchemy.exc import IntegrityError

from ..db.models import Endpoint
from ..db.store import Transaction
from ..db.vault import EndpointSecrets
from ..errors import Invalid, quoted
from ..protocol.certificates import check_key, clean_tls
from ..protocol.headers import can_be_sent, clean_headers, clean_signature_header
from ..protocol.oauth import clean_oauth
from ..protocol.outcomes import clean_accepted_statuses
from ..protocol.urls import MASK, check_destination, parse_url
from ..settings import Settings
from ..settings.schema import MAX_RATE_LIMIT
from ..shaping.filters import clean_filter
from ..shaping.rendering import check_template
from ..signing.schemes import TextSecretScheme, schemes, share_a_secret
from ..values.names import clean_patterns, clean_text, clean_uid
from .signing_keys import key_from_secret, scheme_of

MAX_DESCRIPTION = 2000
MAX_KEY_ID = 255
MIN_TIMEOUT = 0.1


class Fields(TypedDict, total=False):
    """What a person or a program may set on an endpoint.

    A field that is left out stays as it is. So do a header value and URL credentials that are given as `MASK`,
    and the secret part of `tls` or `oauth` if it is masked or left out. None of these hidden values follows the URL
    to another origin, where whoever edits the endpoint could read it: each must then be given again, or removed.
    """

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
    filter: bytes | None  # JSON
    template: str | None
    timeout: float | None
    accepted_statuses: Sequence[int] | None
    tls: Mapping[str, str | None] | None
    oauth: Mapping[str, str | None] | None


_FIELD_ORDER = list(Fields.__annotations__)


class UnsavedEndpoint(SimpleNamespace):
    """Stands in for an `Endpoint` that is only checked, at a fraction of the ORM's cost. What is not set is None."""

    def __getattr__(self, name: str) -> None:
        return None


class UidTaken(Invalid):
    """Raised when the database refuses the row, so the transaction or savepoint cannot go on."""


def refusals(tx: Transaction, current: Endpoint | None, fields: Fields) -> list[Invalid]:
    """All that saving `fields` would be refused for, where saving names only the first. Nothing is changed."""
    if current is None:
        return list(apply_fields(tx, Endpoint(signing="standard"), EndpointSecrets(key=b""), fields))
    return list(apply_fields(tx, *_copy_for_checking(tx, current), fields))


def would_change(tx: Transaction, current: Endpoint, fields: Fields) -> bool:
    """Raises what saving `fields` would. Makes no query."""
    copy = _copy_for_checking(tx, current)
    before = comparable_values(*copy)
    for refusal in apply_fields(tx, *copy, fields):
        raise refusal
    return comparable_values(*copy) != before


def fields_from_json(given: Mapping[str, Any]) -> Fields:
    """Null empties a field. `signing` cannot be empty, so there it counts as left out."""
    empty = {"url": "", "description": "", "event_types": [], "headers": {}}
    sent = {name: empty.get(name) if value is None else value for name, value in given.items()}
    return cast(Fields, {name: value for name, value in sent.items() if value or name != "signing"})


def check_ahead(tenant: str, fields: Fields) -> None:
    """Call it before the transaction, which is then spared the slow checks."""
    check_key(fields.get("tls") or {})
    check_template(tenant, fields.get("template"))


def masked_fields(endpoint: Endpoint) -> dict[str, Any]:
    """The fields as they may be shown. Saving them again changes nothing."""
    plain = {
        name: getattr(endpoint, name)
        for name in ("url", "signing", "signature_header", "template", "timeout", "tls", "oauth", *_PLAIN)
    }
    return {**plain, "headers": dict.fromkeys(endpoint.header_names, MASK)}


def comparable_values(endpoint: Endpoint, secrets: EndpointSecrets) -> dict[str, object]:
    sealed = {"url": (endpoint.url, secrets.userinfo), "headers": secrets.headers, "secret": secrets.key}
    return {**masked_fields(endpoint), **sealed, "tls": secrets.tls, "oauth": secrets.oauth}


def _copy_for_checking(tx: Transaction, current: Endpoint) -> tuple[Endpoint, EndpointSecrets]:
    copy = UnsavedEndpoint(**{column.key: getattr(current, column.key) for column in Endpoint.__table__.columns})
    return cast(Endpoint, copy), tx.vault.unseal(current.id, current.sealed)


@contextmanager
def refusing_a_taken_uid() -> Iterator[None]:
    try:
        yield
    except IntegrityError as error:
        if "uid" not in str(error.orig).partition("\n")[0]:
            raise
        raise UidTaken("uid", "is that of another endpoint of this tenant.") from None


def apply_fields(
    tx: Transaction, endpoint: Endpoint, secrets: EndpointSecrets, fields: Mapping[str, Any]
) -> Iterator[Invalid]:
    """Applies the fields in the order in which `Fields` declares them, and yields the refusal of each bad one."""
    # What is stored of these may not suit a new URL or scheme, so they are applied again with it.
    implied = [*(("tls", "oauth") if "url" in fields else ()), *(("signature_header",) if "signing" in fields else ())]
    fields, moved = {**{name: kept for name in implied if (kept := getattr(endpoint, name))}, **fields}, False
    for name in sorted(fields, key=_FIELD_ORDER.index):
        try:
            match name:
                case "url":
                    moved = _apply_url(tx, endpoint, secrets, fields[name])
                    if moved and "headers" not in fields:
                        _refuse_to_move_headers(list(secrets.headers))
                case "headers":
                    secrets.headers = _unmasked(clean_headers(fields[name]), secrets.headers, moved=moved)
                    endpoint.header_names = list(secrets.headers)
                case "signing":
                    _apply_signing(endpoint, secrets, fields[name], fields.get("secret"))
                case "secret":
                    _apply_secret(endpoint, secrets, fields[name])
                case "signature_header":
                    _apply_signature_header(endpoint, fields[name])
                case "template":
                    endpoint.template = check_template(endpoint.tenant or "", fields[name])
                case "timeout":
                    _apply_timeout(tx.settings, endpoint, fields[name])
                case "tls":
                    secrets.tls = clean_tls(fields[name], secrets.tls, tx.now, moved=moved)
                    endpoint.tls = secrets.tls.shown() if secrets.tls else None
                case "oauth":
                    policy, allow_http = tx.settings.address_policy, tx.settings.allow_http
                    secrets.oauth = clean_oauth(fields[name], secrets.oauth, policy, allow_http, moved=moved)
                    endpoint.oauth = secrets.oauth.shown() if secrets.oauth else None
                case _:
                    setattr(endpoint, name, _PLAIN[name](fields[name], tx.settings))
        except Invalid as refusal:
            yield refusal


def _clean_key_id(given: str | None, settings: Settings) -> str | None:
    key_id = clean_text(given or "", "key_id", MAX_KEY_ID)
    if not (can_be_sent(key_id) and key_id.isprintable()):
        raise Invalid("key_id", "must be one line of ASCII, because it is sent in a header.")
    return key_id or None


def _clean_rate_limit(limit: int | None, settings: Settings) -> int | None:
    if not 0 <= (limit or 0) <= MAX_RATE_LIMIT:
        raise Invalid("rate_limit_per_minute", f"must be from 0 (no limit) to {MAX_RATE_LIMIT:,}.")
    return limit


# The fields that are stored in the column of their name, each with the rule that cleans it.
_PLAIN: dict[str, Callable[[Any, Settings], Any]] = {
    "uid": lambda text, _: clean_uid(text),
    "description": lambda text, _: clean_text(text, "description", MAX_DESCRIPTION),
    "event_types": lambda entries, _: clean_patterns(entries),
    "filter": lambda text, _: clean_filter(text),
    "key_id": _clean_key_id,
    "rate_limit_per_minute": _clean_rate_limit,
    "ordered": lambda switch, _: bool(switch),
    "accepted_statuses": lambda statuses, _: clean_accepted_statuses(statuses),
}


def _apply_signing(endpoint: Endpoint, secrets: EndpointSecrets, given: str | None, secret: str | None) -> None:
    if (signing := scheme_name(given, endpoint.signing)) != endpoint.signing:
        keeps_key = share_a_secret(endpoint.signing, signing)
        endpoint.signing = signing
        if not (keeps_key or (secret or "").strip()):
            _replace_key(endpoint, secrets, scheme_of(endpoint).new_key())


def _apply_secret(endpoint: Endpoint, secrets: EndpointSecrets, given: str | None) -> None:
    if (given or "").strip():
        _replace_key(endpoint, secrets, key_from_secret(scheme_of(endpoint), given))


def _apply_signature_header(endpoint: Endpoint, given: str | None) -> None:
    """A change to a scheme whose headers cannot be renamed drops the stored name."""
    name = clean_signature_header(given)
    if name and not isinstance(schemes().get(endpoint.signing), TextSecretScheme):
        if name != endpoint.signature_header:
            raise Invalid("signature_header", "is only for the schemes github and stripe.")
        name = None
    endpoint.signature_header = name


def _apply_timeout(settings: Settings, endpoint: Endpoint, seconds: float | None) -> None:
    most = settings.max_endpoint_timeout.total_seconds()
    # One that was saved under a higher limit blocks no other edit. The limit in force caps it at sending.
    if seconds is not None and seconds != endpoint.timeout and not MIN_TIMEOUT <= seconds <= most:
        problem = f"must be from {MIN_TIMEOUT:g} to {most:g} seconds."
        raise Invalid("timeout", problem, hint="The limit is the setting max_endpoint_timeout.")
    endpoint.timeout = seconds


def _replace_key(endpoint: Endpoint, secrets: EndpointSecrets, key: bytes) -> None:
    if key != secrets.key:
        secrets.key, secrets.previous_key, endpoint.grace_ends_at = key, None, None


def _apply_url(tx: Transaction, endpoint: Endpoint, secrets: EndpointSecrets, text: str) -> bool:
    """Returns whether the endpoint has moved to another origin."""
    url = parse_url(text)
    moved = bool(endpoint.url) and url.origin != parse_url(endpoint.url).origin
    if url.masked != endpoint.url:
        check_destination(url, tx.settings.address_policy, tx.settings.allow_http)
    if url.userinfo != MASK:
        secrets.userinfo = url.userinfo
    elif not secrets.userinfo or moved:
        raise Invalid("url", f"has {MASK} for its credentials; for a new host, type them again.")
    endpoint.url = url.masked
    return moved


def _unmasked(headers: dict[str, str], stored: Mapping[str, str], *, moved: bool) -> dict[str, str]:
    kept = {name.lower(): value for name, value in stored.items()}
    for name, value in headers.items():
        if value == MASK and name.lower() not in kept:
            raise Invalid("headers", f"{quoted(name)} has the masked value {MASK}; give the real one.")
    if moved:
        _refuse_to_move_headers([name for name, value in headers.items() if value == MASK])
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
