"""Defines the API methods that the sync client and the async client share."""

from collections.abc import Iterable, Mapping, Sequence
from types import NoneType
from typing import Any, Unpack

from . import models
from .calls import Call, Listing, body_fields, key_or_new, path
from .encoding import encode, join_object
from .inputs import EndpointChanges, EndpointFields, MessageOptions, NewMessage, TenantChanges, When
from .methods import listing, operation


def _tenant_path(tenant: str, *segments: str) -> str:
    return path("tenants", tenant, *segments)


def _event(message: NewMessage) -> dict[str, bytes]:
    fields = body_fields(event_type=message.event_type, tags=message.tags or None, ordering_key=message.ordering_key)
    return {**fields, "payload": message.body}


def _batch_entry(message: NewMessage) -> bytes:
    key = key_or_new(message.idempotency_key)
    fields = body_fields(tenant=message.tenant, idempotency_key=key, traceparent=message.traceparent)
    return join_object(fields | _event(message))


def batch_call(messages: Iterable[NewMessage]) -> Call[list[models.Message]]:
    entries = b",".join(map(_batch_entry, messages))
    return Call(list[models.Message], "POST", "messages/batch", {"messages": b"[%b]" % entries})


def _with_nulls(fields: Mapping[str, object]) -> dict[str, bytes]:
    return {name: encode(value) for name, value in fields.items()}


class Operations:
    """The methods of `Client` and `AsyncClient`. An `endpoint` argument takes an endpoint's id or its `uid`."""

    # Messages

    @operation
    def publish(
        self, tenant: str, event_type: str, payload: Any, **options: Unpack[MessageOptions]
    ) -> Call[models.Message]:
        """Publish an event. A payload that is bytes is sent as it is; anything else is written as JSON."""
        message = NewMessage(tenant, event_type, payload, **options)
        headers = {"traceparent": message.traceparent}
        call = Call(models.Message, "POST", _tenant_path(tenant, "messages"), _event(message), headers=headers)
        return call.idempotent(message.idempotency_key)

    @operation
    def publish_batch(self, messages: Iterable[NewMessage]) -> Call[list[models.Message]]:
        """Publish up to 1,000 events, of any mix of tenants. Either all of them are accepted or none is."""
        return batch_call(messages)

    @listing
    def list_messages(
        self,
        tenant: str,
        *,
        tag: str | None = None,
        event_type: str | None = None,
        idempotency_key: str | None = None,
        since: When | None = None,
        until: When | None = None,
    ) -> Listing[models.Message]:
        query = {"tag": tag, "event_type": event_type, "idempotency_key": idempotency_key}
        return Listing(models.Message, _tenant_path(tenant, "messages"), {**query, "since": since, "until": until})

    @operation
    def get_message(self, tenant: str, message_id: str) -> Call[models.Message]:
        return Call(models.Message, "GET", _tenant_path(tenant, "messages", message_id))

    @operation
    def get_payload(self, tenant: str, message_id: str) -> Call[bytes]:
        """Return the message's payload as the exact bytes that were published."""
        return Call(bytes, "GET", _tenant_path(tenant, "messages", message_id, "payload"))

    @operation
    def erase_payload(self, tenant: str, message_id: str) -> Call[None]:
        """Permanently remove the message's payload, and cancel the message's unfinished deliveries."""
        return Call(NoneType, "DELETE", _tenant_path(tenant, "messages", message_id, "payload"))

    # Endpoints

    @operation
    def create_endpoint(
        self,
        tenant: str,
        url: str | None = None,
        *,
        uid: str | None = None,
        enabled: bool | None = None,
        idempotency_key: str | None = None,
        **fields: Unpack[EndpointFields],
    ) -> Call[models.CreatedEndpoint]:
        body = body_fields(url=url, uid=uid, enabled=enabled) | _with_nulls(fields)
        return Call(models.CreatedEndpoint, "POST", _tenant_path(tenant, "endpoints"), body).idempotent(idempotency_key)

    @operation
    def put_endpoint(
        self,
        tenant: str,
        uid: str,
        url: str | None = None,
        *,
        enabled: bool | None = None,
        **fields: Unpack[EndpointFields],
    ) -> Call[models.CreatedEndpoint]:
        """Create an endpoint with this `uid`. If the tenant already has one, update the given fields instead."""
        body = body_fields(url=url, enabled=enabled) | _with_nulls(fields)
        return Call(models.CreatedEndpoint, "PUT", _tenant_path(tenant, "endpoints", uid), body)

    @operation
    def update_endpoint(self, tenant: str, endpoint: str, **fields: Unpack[EndpointChanges]) -> Call[models.Endpoint]:
        """Update the given fields of the endpoint. An omitted field keeps its value, and None clears a field."""
        return Call(models.Endpoint, "PATCH", _tenant_path(tenant, "endpoints", endpoint), _with_nulls(fields))

    @operation
    def get_endpoint(self, tenant: str, endpoint: str) -> Call[models.Endpoint]:
        return Call(models.Endpoint, "GET", _tenant_path(tenant, "endpoints", endpoint))

    @listing
    def list_endpoints(self, tenant: str) -> Listing[models.Endpoint]:
        return Listing(models.Endpoint, _tenant_path(tenant, "endpoints"))

    @listing
    def list_all_endpoints(self, *, state: str | None = None) -> Listing[models.Endpoint]:
        """List the endpoints of all tenants. `state` is `active`, `failing`, `paused` or `disabled`."""
        return Listing(models.Endpoint, "endpoints", {"state": state})

    @operation
    def delete_endpoint(self, tenant: str, endpoint: str) -> Call[None]:
        return Call(NoneType, "DELETE", _tenant_path(tenant, "endpoints", endpoint))

    @operation
    def get_secret(self, tenant: str, endpoint: str) -> Call[models.SigningKey]:
        return Call(models.SigningKey, "GET", _tenant_path(tenant, "endpoints", endpoint, "secret"))

    @operation
    def rotate_secret(
        self,
        tenant: str,
        endpoint: str,
        *,
        secret: str | None = None,
        grace: int | None = None,
        idempotency_key: str | None = None,
    ) -> Call[models.SigningKey]:
        """Give the endpoint a new signing key. Requests stay signed with the old key for `grace` more seconds."""
        where = _tenant_path(tenant, "endpoints", endpoint, "rotate-secret")
        return Call(models.SigningKey, "POST", where, body_fields(secret=secret, grace=grace)).idempotent(
            idempotency_key
        )

    @operation
    def rotate_pull_token(
        self, tenant: str, endpoint: str, *, idempotency_key: str | None = None
    ) -> Call[models.PullToken]:
        """Give a pull endpoint a new token. The old one stops working."""
        where = _tenant_path(tenant, "endpoints", endpoint, "rotate-pull-token")
        return Call(models.PullToken, "POST", where).idempotent(idempotency_key)

    @operation
    def send_test(
        self,
        tenant: str,
        endpoint: str,
        *,
        event_type: str | None = None,
        payload: Any = None,
        idempotency_key: str | None = None,
    ) -> Call[models.Message]:
        """Send a test message to this endpoint only, without retries. The default payload is the type's example."""
        body = body_fields(event_type=event_type, payload=payload)
        return Call(models.Message, "POST", _tenant_path(tenant, "endpoints", endpoint, "test"), body).idempotent(
            idempotency_key
        )

    @operation
    def disable_endpoint(self, tenant: str, endpoint: str) -> Call[models.Endpoint]:
        """Disable the endpoint. Its waiting deliveries are cancelled, and so are new ones until it is enabled."""
        return Call(models.Endpoint, "POST", _tenant_path(tenant, "endpoints", endpoint, "disable"))

    @operation
    def enable_endpoint(self, tenant: str, endpoint: str) -> Call[models.Endpoint]:
        """Enable the endpoint. Deliveries that were cancelled while it was disabled are not sent again."""
        return Call(models.Endpoint, "POST", _tenant_path(tenant, "endpoints", endpoint, "enable"))

    @operation
    def pause_endpoint(self, tenant: str, endpoint: str) -> Call[models.Endpoint]:
        """Pause the endpoint. Its deliveries wait until `resume_endpoint` is called."""
        return Call(models.Endpoint, "POST", _tenant_path(tenant, "endpoints", endpoint, "pause"))

    @operation
    def resume_endpoint(self, tenant: str, endpoint: str) -> Call[models.Endpoint]:
        return Call(models.Endpoint, "POST", _tenant_path(tenant, "endpoints", endpoint, "resume"))

    @operation
    def retry_now(self, tenant: str, endpoint: str) -> Call[models.Retried]:
        """Retry the endpoint's `retrying` deliveries now, instead of at their scheduled times."""
        return Call(models.Retried, "POST", _tenant_path(tenant, "endpoints", endpoint, "retry-now"))

    # Deliveries

    @listing
    def list_deliveries(
        self,
        tenant: str,
        *,
        endpoint_id: str | None = None,
        message_id: str | None = None,
        tag: str | None = None,
        status: str | None = None,
        event_type: str | None = None,
        error_code: str | None = None,
        since: When | None = None,
        until: When | None = None,
    ) -> Listing[models.Delivery]:
        query = {
            "endpoint_id": endpoint_id,
            "message_id": message_id,
            "tag": tag,
            "status": status,
            "event_type": event_type,
            "error_code": error_code,
            "since": since,
            "until": until,
        }
        return Listing(models.Delivery, _tenant_path(tenant, "deliveries"), query)

    @operation
    def get_delivery(self, tenant: str, delivery_id: str) -> Call[models.Delivery]:
        return Call(models.Delivery, "GET", _tenant_path(tenant, "deliveries", delivery_id))

    @listing
    def list_attempts(self, tenant: str, delivery_id: str) -> Listing[models.Attempt]:
        return Listing(models.Attempt, _tenant_path(tenant, "deliveries", delivery_id, "attempts"))

    @operation
    def cancel_delivery(self, tenant: str, delivery_id: str) -> Call[models.Delivery]:
        return Call(models.Delivery, "POST", _tenant_path(tenant, "deliveries", delivery_id, "cancel"))

    # Sending again

    @operation
    def redeliver_delivery(
        self, tenant: str, delivery_id: str, *, idempotency_key: str | None = None
    ) -> Call[models.Delivery]:
        return Call(models.Delivery, "POST", _tenant_path(tenant, "deliveries", delivery_id, "redeliver")).idempotent(
            idempotency_key
        )

    @operation
    def redeliver_message(
        self, tenant: str, message_id: str, *, idempotency_key: str | None = None
    ) -> Call[models.MessageRedelivery]:
        where = _tenant_path(tenant, "messages", message_id, "redeliver")
        return Call(models.MessageRedelivery, "POST", where).idempotent(idempotency_key)

    @operation
    def redeliver_failed(
        self,
        tenant: str,
        endpoint: str,
        since: When,
        *,
        until: When | None = None,
        include_cancelled: bool = False,
        idempotency_key: str | None = None,
    ) -> Call[models.Redelivery]:
        """Send the endpoint's failed deliveries again, in the background."""
        body = body_fields(since=since, until=until, include_cancelled=include_cancelled)
        where = _tenant_path(tenant, "endpoints", endpoint, "redeliver-failed")
        return Call(models.Redelivery, "POST", where, body).idempotent(idempotency_key)

    @operation
    def preview_redeliver_failed(
        self, tenant: str, endpoint: str, since: When, *, until: When | None = None, include_cancelled: bool = False
    ) -> Call[models.RedeliveryPreview]:
        """Count the deliveries that `redeliver_failed` would send, without sending anything."""
        body = body_fields(since=since, until=until, include_cancelled=include_cancelled, dry_run=True)
        return Call(
            models.RedeliveryPreview, "POST", _tenant_path(tenant, "endpoints", endpoint, "redeliver-failed"), body
        )

    @operation
    def replay(
        self,
        tenant: str,
        endpoint: str,
        since: When,
        *,
        until: When | None = None,
        include_succeeded: bool = False,
        idempotency_key: str | None = None,
    ) -> Call[models.Redelivery]:
        """Send the endpoint the messages of a time range that it has not received, in the background.

        This covers its failed deliveries, the deliveries that were cancelled because it was disabled, and the messages
        that it subscribes to but has no delivery for, such as messages published before it was created.
        """
        body = body_fields(since=since, until=until, include_succeeded=include_succeeded)
        return Call(models.Redelivery, "POST", _tenant_path(tenant, "endpoints", endpoint, "replay"), body).idempotent(
            idempotency_key
        )

    @operation
    def preview_replay(
        self, tenant: str, endpoint: str, since: When, *, until: When | None = None, include_succeeded: bool = False
    ) -> Call[models.RedeliveryPreview]:
        """Count the deliveries that `replay` would send, without sending anything."""
        body = body_fields(since=since, until=until, include_succeeded=include_succeeded, dry_run=True)
        return Call(models.RedeliveryPreview, "POST", _tenant_path(tenant, "endpoints", endpoint, "replay"), body)

    @operation
    def get_redelivery(self, tenant: str, redelivery_id: str) -> Call[models.Redelivery]:
        return Call(models.Redelivery, "GET", _tenant_path(tenant, "redeliveries", redelivery_id))

    @operation
    def stop_redelivery(self, tenant: str, redelivery_id: str) -> Call[models.Redelivery]:
        """Stop a redelivery from queueing more deliveries. The deliveries that it has already queued are still sent."""
        return Call(models.Redelivery, "POST", _tenant_path(tenant, "redeliveries", redelivery_id, "stop"))

    @operation
    def cancel_redelivery(self, tenant: str, redelivery_id: str) -> Call[models.Redelivery]:
        """Stop a redelivery, and withdraw the deliveries that it has queued but that have not been attempted yet."""
        return Call(models.Redelivery, "POST", _tenant_path(tenant, "redeliveries", redelivery_id, "cancel"))

    @operation
    def start_recovery(
        self,
        since: When,
        *,
        until: When | None = None,
        tenant: str | None = None,
        error_codes: Sequence[str] | None = None,
        idempotency_key: str | None = None,
    ) -> Call[models.Recovery]:
        """Redeliver, for all endpoints at once, the deliveries that they missed in a time range such as an outage."""
        body = body_fields(since=since, until=until, tenant=tenant, error_codes=error_codes)
        return Call(models.Recovery, "POST", "recoveries", body).idempotent(idempotency_key)

    @operation
    def preview_recovery(
        self,
        since: When,
        *,
        until: When | None = None,
        tenant: str | None = None,
        error_codes: Sequence[str] | None = None,
    ) -> Call[models.RecoveryPreview]:
        """Count the endpoints and deliveries that `start_recovery` would affect, without changing anything."""
        body = body_fields(since=since, until=until, tenant=tenant, error_codes=error_codes, dry_run=True)
        return Call(models.RecoveryPreview, "POST", "recoveries", body)

    @operation
    def get_recovery(self, recovery_id: str) -> Call[models.Recovery]:
        return Call(models.Recovery, "GET", path("recoveries", recovery_id))

    @operation
    def cancel_recovery(self, recovery_id: str) -> Call[models.Recovery]:
        return Call(models.Recovery, "POST", path("recoveries", recovery_id, "cancel"))

    # Freezes and retractions

    @operation
    def freeze(
        self,
        *,
        tenant: str | None = None,
        event_type: str | None = None,
        tag: str | None = None,
        reason: str | None = None,
        idempotency_key: str | None = None,
    ) -> Call[models.Freeze]:
        """Hold the selected messages until `lift_freeze`. Without `tenant`, `event_type` and `tag`, hold them all."""
        body = body_fields(tenant=tenant, event_type=event_type, tag=tag, reason=reason)
        return Call(models.Freeze, "POST", "freezes", body).idempotent(idempotency_key)

    @listing
    def list_freezes(self) -> Listing[models.Freeze]:
        return Listing(models.Freeze, "freezes")

    @operation
    def lift_freeze(self, freeze_id: str) -> Call[None]:
        return Call(NoneType, "DELETE", path("freezes", freeze_id))

    @operation
    def retract(
        self,
        since: When,
        *,
        until: When | None = None,
        tenant: str | None = None,
        event_type: str | None = None,
        tag: str | None = None,
        idempotency_key: str | None = None,
    ) -> Call[models.Retraction]:
        """Cancel the selected messages of a time range. Without `tenant`, `event_type` and `tag`, cancel them all."""
        body = body_fields(since=since, until=until, tenant=tenant, event_type=event_type, tag=tag)
        return Call(models.Retraction, "POST", "retractions", body).idempotent(idempotency_key)

    @operation
    def preview_retraction(
        self,
        since: When,
        *,
        until: When | None = None,
        tenant: str | None = None,
        event_type: str | None = None,
        tag: str | None = None,
    ) -> Call[models.RetractionPreview]:
        """Count the messages and deliveries that `retract` would affect, without changing anything."""
        body = body_fields(since=since, until=until, tenant=tenant, event_type=event_type, tag=tag, dry_run=True)
        return Call(models.RetractionPreview, "POST", "retractions", body)

    @listing
    def list_retractions(self) -> Listing[models.Retraction]:
        return Listing(models.Retraction, "retractions")

    @operation
    def get_retraction(self, retraction_id: str) -> Call[models.Retraction]:
        return Call(models.Retraction, "GET", path("retractions", retraction_id))

    @listing
    def list_affected_tenants(self, retraction_id: str) -> Listing[models.AffectedTenant]:
        """List the tenants that had already been sent some of the retracted messages."""
        return Listing(models.AffectedTenant, path("retractions", retraction_id, "already-sent"))

    @listing
    def list_already_sent(self, retraction_id: str, tenant: str) -> Listing[models.SentDelivery]:
        """List one tenant's retracted deliveries that had already had an attempt, oldest first."""
        return Listing(models.SentDelivery, path("retractions", retraction_id, "already-sent", tenant))

    @operation
    def undo_retraction(self, retraction_id: str) -> Call[models.Retraction]:
        """Make the retracted messages ordinary again, and redeliver the deliveries that the retraction cancelled."""
        return Call(models.Retraction, "POST", path("retractions", retraction_id, "undo"))

    # Usage and statistics

    @listing
    def list_usage(
        self, *, since: When | None = None, until: When | None = None, tenant: str | None = None
    ) -> Listing[models.UsageDay]:
        """List what each tenant used on each UTC day that the range touches, the newest day first."""
        return Listing(models.UsageDay, "usage", {"since": since, "until": until, "tenant": tenant})

    @operation
    def get_endpoint_stats(
        self, tenant: str, endpoint: str, *, since: When | None = None
    ) -> Call[models.EndpointStats]:
        """Get an endpoint's counts of deliveries, its delays and its response times, by default for 24 hours."""
        return Call(
            models.EndpointStats, "GET", _tenant_path(tenant, "endpoints", endpoint, "stats"), query={"since": since}
        )

    # The audit log

    @listing
    def list_audit_entries(
        self,
        *,
        since: When | None = None,
        until: When | None = None,
        tenant: str | None = None,
        action: str | None = None,
    ) -> Listing[models.AuditEntry]:
        """List the audit log, newest first. This needs an API key that is not tied to a tenant."""
        return Listing(models.AuditEntry, "audit", {"since": since, "until": until, "tenant": tenant, "action": action})

    # Event types

    @listing
    def list_event_types(self) -> Listing[models.EventType]:
        return Listing(models.EventType, "event-types")

    @operation
    def get_event_type(self, name: str) -> Call[models.EventType]:
        return Call(models.EventType, "GET", path("event-types", name))

    @operation
    def save_event_type(
        self, name: str, *, description: str | None = None, example: Any = None, schema: Any = None
    ) -> Call[models.EventType]:
        """Create the event type, or replace it completely: an omitted field is cleared."""
        body = body_fields(description=description, example=example, schema=schema)
        return Call(models.EventType, "PUT", path("event-types", name), body)

    @operation
    def delete_event_type(self, name: str) -> Call[None]:
        return Call(NoneType, "DELETE", path("event-types", name))

    # Tenants and their portals

    @listing
    def list_tenants(self) -> Listing[models.Tenant]:
        return Listing(models.Tenant, "tenants")

    @operation
    def get_tenant(self, tenant: str) -> Call[models.Tenant]:
        return Call(models.Tenant, "GET", _tenant_path(tenant))

    @operation
    def update_tenant(self, tenant: str, **fields: Unpack[TenantChanges]) -> Call[models.Tenant]:
        """Set the tenant's name, contacts or limits. An omitted field keeps its value, and None clears a field."""
        return Call(models.Tenant, "PUT", _tenant_path(tenant), _with_nulls(fields))

    @operation
    def erase_tenant(self, tenant: str) -> Call[None]:
        """Start to permanently remove all the tenant's data. When that is done, `get_tenant` raises `not_found`."""
        return Call(NoneType, "DELETE", _tenant_path(tenant))

    @operation
    def create_portal_link(
        self,
        tenant: str,
        *,
        expires_in: int | None = None,
        read_only: bool = False,
        return_url: str | None = None,
        user: str | None = None,
        idempotency_key: str | None = None,
    ) -> Call[models.PortalLink]:
        """Create a link to the tenant's portal. `expires_in` is in seconds; `user` is a name for the audit log."""
        body = body_fields(expires_in=expires_in, read_only=read_only, return_url=return_url, user=user)
        return Call(models.PortalLink, "POST", _tenant_path(tenant, "portal-links"), body).idempotent(idempotency_key)

    @operation
    def end_portal_link(self, tenant: str, link_id: str) -> Call[None]:
        return Call(NoneType, "DELETE", _tenant_path(tenant, "portal-links", link_id))

    @operation
    def end_portal_links(self, tenant: str) -> Call[None]:
        return Call(NoneType, "DELETE", _tenant_path(tenant, "portal-links"))
