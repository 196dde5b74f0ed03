"""The API's routes for endpoints. Their request and response bodies are defined in `endpoint_shapes`."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import msgspec
from msgspec import Raw

from ....access import pull_tokens
from ....db import models
from ....db.disclosure import secrets_are_visible
from ....db.lookup import find_endpoint
from ....db.store import Transaction
from ....endpoints import creating, editing, lifecycle, listing, signing_keys, upserting, validation
from ....endpoints.states import State
from ....errors import Invalid, quoted
from ....publishing import alerts, publisher
from ....queue.gate import Gate
from ....values.names import SYSTEM_TENANT
from ..operations import TENANT, Call, Resource
from ..shapes import Paging
from .endpoint_shapes import (
    STATES_BY_NAME,
    CreatedEndpoint,
    Endpoint,
    EndpointChanges,
    EndpointOptions,
    EndpointPage,
    NewEndpoint,
    PullToken,
    Retried,
    Rotation,
    SigningKey,
    StateFilter,
    TestMessage,
    WantedEndpoint,
)
from .messages import Message, show_message

resource = Resource(
    "Endpoints",
    "An endpoint is a URL or a consumer of one tenant, with its signing key and the event types that it subscribes to. "
    "In a path, you can use an endpoint's `uid` in place of its `id`.",
)

ENDPOINT = TENANT + "/endpoints/{id}"


@resource.operation("POST", TENANT + "/endpoints", 201, once=True, conflicts=["tenant_being_erased"])
def create_endpoint(call: Call, body: NewEndpoint) -> CreatedEndpoint:
    """Create an endpoint"""
    fields = _fields(call, body)
    with call.write() as tx:
        endpoint = creating.create_endpoint(tx, call.tenant, enabled=body.enabled is not False, **fields)
        _remember_url_for_alerts(call, tx)
        return _created(call, tx, endpoint)


@resource.operation("PUT", ENDPOINT, other_answers={CreatedEndpoint: 201}, conflicts=["signing", "tenant_being_erased"])
def put_endpoint(call: Call, body: WantedEndpoint) -> Endpoint | CreatedEndpoint:
    """Create or change an endpoint by its uid

    If no endpoint has this `uid`, one is created. Otherwise the endpoint is updated: an omitted field keeps its value,
    and a different `secret` rotates the signing key.
    """
    fields = _fields(call, body)
    with call.write() as tx:
        endpoint, is_new = upserting.put_endpoint(tx, call.tenant, call.id, fields, enabled=body.enabled is not False)
        _remember_url_for_alerts(call, tx)
        return _created(call, tx, endpoint) if is_new else Endpoint(**_attributes(call, endpoint))


@resource.operation("GET", TENANT + "/endpoints")
def list_endpoints(call: Call, query: Paging) -> EndpointPage:
    """List endpoints"""
    return _page(call, call.tenant, (), query)


@resource.operation("GET", "/endpoints")
def list_all_endpoints(call: Call, query: StateFilter) -> EndpointPage:
    """List the endpoints of every tenant

    A key that is tied to a tenant sees only that tenant's endpoints.
    """
    if (state := (query.state or "").lower()) and state not in STATES_BY_NAME:
        raise Invalid("state", f"{quoted(state)} is not one of {', '.join(STATES_BY_NAME)}.")
    return _page(call, call.caller.tenant, STATES_BY_NAME.get(state, ()), query)


@resource.operation("GET", ENDPOINT)
def get_endpoint(call: Call) -> Endpoint:
    """Get an endpoint"""
    with call.read() as tx:
        return Endpoint(**_attributes(call, find_endpoint(tx, call.tenant, call.id)))


@resource.operation("PATCH", ENDPOINT, conflicts=["signing"])
def update_endpoint(call: Call, body: EndpointChanges) -> Endpoint:
    """Change an endpoint

    An omitted field keeps its value. A new `secret` or `signing` replaces the signing key at once, without a grace
    period, except that a change among `standard`, `svix` and `rfc9421` keeps the key. If `url` gets a new scheme, host
    or port, you must send each header's value again or remove the header from `headers`.
    """
    fields = _fields(call, body)
    with call.write() as tx:
        _remember_url_for_alerts(call, tx)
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

    This returns the key with which the receiver verifies signatures. Each call is recorded in the audit log.
    """
    with call.write() as tx:
        return SigningKey(**signing_keys.reveal_secret(tx, call.tenant, call.id))


@resource.operation("POST", ENDPOINT + "/rotate-secret", once=True, conflicts=["signing"])
def rotate_secret(call: Call, body: Rotation) -> SigningKey:
    """Rotate the signing key

    If `secret` is the current secret, no new key is made. Such a call can still shorten a running grace period: a
    `grace` that ends sooner replaces it, so 0 stops signing with the old key at once.
    """
    grace = None if body.grace is None else timedelta(seconds=body.grace)
    with call.write() as tx:
        return SigningKey(**signing_keys.rotate_secret(tx, call.tenant, call.id, body.secret, grace))


@resource.operation("POST", ENDPOINT + "/rotate-pull-token", once=True, conflicts=["not_a_pull_endpoint"])
def rotate_pull_token(call: Call) -> PullToken:
    """Rotate the pull token

    The old token of the pull endpoint ends within a second. Results for running leases are reported with the new one.
    """
    with call.write() as tx:
        return PullToken(pull_tokens.rotate(tx, call.tenant, call.id))


@resource.operation("POST", ENDPOINT + "/test", 202, once=True, conflicts=["tenant_being_erased"])
def send_test(call: Call, body: TestMessage) -> Message:
    """Send a test message

    This makes one attempt, to this endpoint only, even if it is disabled. Without a `payload`, the event type's example
    is sent. A key that is tied to a tenant can use the example only if the event type has a description.
    """
    payload, by_customer = bytes(body.payload) or None, call.caller.tenant is not None
    with call.write() as tx:
        message = publisher.send_test(tx, call.tenant, call.id, body.event_type, payload, by_customer=by_customer)
    return show_message(message)


@resource.operation("POST", ENDPOINT + "/disable")
def disable_endpoint(call: Call) -> Endpoint:
    """Disable an endpoint

    The endpoint's waiting deliveries are cancelled, and so are new deliveries. You can redeliver them after enabling
    the endpoint.
    """
    return _change_state(call, lifecycle.disable)


@resource.operation("POST", ENDPOINT + "/enable")
def enable_endpoint(call: Call) -> Endpoint:
    """Enable an endpoint

    This resets the endpoint's count of failures, and does not resend anything. A key that is tied to a tenant gets 403
    if the endpoint was disabled by an operator, a command or a key without a tenant.
    """
    return _change_state(call, lifecycle.enable)


@resource.operation("POST", ENDPOINT + "/pause")
def pause_endpoint(call: Call) -> Endpoint:
    """Pause an endpoint

    Its deliveries wait, without using attempts, until it is resumed.
    """
    return _change_state(call, lifecycle.pause)


@resource.operation("POST", ENDPOINT + "/resume")
def resume_endpoint(call: Call) -> Endpoint:
    """Resume an endpoint

    A key that is tied to a tenant gets 403 if the endpoint was paused by an operator, a command or a key without a
    tenant.
    """
    return _change_state(call, lifecycle.resume)


@resource.operation("POST", ENDPOINT + "/retry-now", 202, conflicts=["endpoint_not_accepting"])
def retry_now(call: Call) -> Retried:
    """Retry now

    The endpoint's `retrying` deliveries are retried at once, instead of at their scheduled times. Deliveries that
    the circuit breaker or a `Retry-After` held are let go too.
    """
    with call.write() as tx:
        return Retried(lifecycle.retry_now(tx, call.tenant, call.id))


def _remember_url_for_alerts(call: Call, tx: Transaction) -> None:
    # Alerts link to the console, so they need this service's URL. A URL that the console has stored is not replaced,
    # because the API may be called under a host name that browsers cannot reach.
    if call.tenant == SYSTEM_TENANT:
        alerts.remember_console_url(tx, call.request.application_url, replace=False)


def _change_state(call: Call, change: Callable[[Transaction, str, str], models.Endpoint]) -> Endpoint:
    with call.write() as tx:
        return Endpoint(**_attributes(call, change(tx, call.tenant, call.id)))


def _fields(call: Call, body: EndpointOptions) -> validation.Fields:
    given = msgspec.to_builtins(body, enc_hook=bytes, builtin_types=[bytes])  # This turns each `Raw` into bytes.
    given.pop("enabled", None)
    fields = validation.fields_from_json(given)
    validation.run_slow_checks(call.tenant, fields)
    return fields


def _created(call: Call, tx: Transaction, endpoint: models.Endpoint) -> CreatedEndpoint:
    key: dict[str, Any] = signing_keys.verification_key(tx, endpoint)
    if endpoint.is_pull:
        key["pull_token"] = pull_tokens.issue(endpoint)
    return CreatedEndpoint(**_attributes(call, endpoint), **key)


def _page(call: Call, tenant: str | None, states: Sequence[State], query: Paging) -> EndpointPage:
    with call.read() as tx:
        page = listing.find_endpoints(tx, tenant, states=states, cursor=query.cursor, limit=query.limit)
    return EndpointPage([Endpoint(**_attributes(call, endpoint)) for endpoint in page.items], page.next_cursor)


def _attributes(call: Call, endpoint: models.Endpoint) -> dict[str, Any]:
    fields = {
        **validation.masked_fields(endpoint),
        "url": endpoint.url or None,
        "template": endpoint.template if secrets_are_visible() else None,
        "filter": Raw(endpoint.filter or "null"),
        "breaker_open": Gate(endpoint, call.request.store.settings).breaker_open,
    }
    return {**{name: getattr(endpoint, name) for name in Endpoint.__struct_fields__ if name not in fields}, **fields}
