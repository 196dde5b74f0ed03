"""Publishes alerts. An alert is a message of the tenant `_system`, committed with the change that it reports."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from itertools import groupby
from typing import Any

import msgspec
from sqlalchemy import select, update

from ..db.models import Endpoint, Installation
from ..db.sql import Keys
from ..db.store import Transaction
from ..values.names import SYSTEM_TENANT
from ..values.statuses import Priority
from ..values.times import rfc3339
from .fanout import Subscriptions
from .publisher import CheckedMessage, publish_to


class Alert(StrEnum):
    API_KEY_EXPIRING = "api_key.expiring"
    DELIVERY_FAILED = "delivery.failed"
    ENDPOINT_BEHIND = "endpoint.behind"
    ENDPOINT_DISABLED = "endpoint.disabled"
    ENDPOINT_FAILING = "endpoint.failing"
    ENDPOINT_RECOVERED = "endpoint.recovered"
    REDELIVERY_FINISHED = "redelivery.finished"
    RECOVERY_FINISHED = "recovery.finished"


_PAGES = {
    Alert.API_KEY_EXPIRING: "/keys",
    Alert.DELIVERY_FAILED: "/deliveries/{delivery_id}",
    Alert.ENDPOINT_BEHIND: "/endpoints/{endpoint_id}",
    Alert.ENDPOINT_DISABLED: "/endpoints/{endpoint_id}",
    Alert.ENDPOINT_FAILING: "/endpoints/{endpoint_id}",
    Alert.ENDPOINT_RECOVERED: "/endpoints/{endpoint_id}",
    Alert.RECOVERY_FINISHED: "/recoveries/{recovery_id}",
    Alert.REDELIVERY_FINISHED: "/redeliveries/{redelivery_id}",
}
_IDS = Keys("ids")
_UIDS = select(Endpoint.id, Endpoint.uid).where(_IDS.contains(Endpoint.id))


def raise_alerts(tx: Transaction, alert: Alert, subjects: Sequence[Mapping[str, Any]]) -> None:
    """Publish one alert for each of `subjects`. Give only ids and reasons, because even a URL can be a secret."""
    # An alert about a failed alert could cause an endless chain of alerts.
    subjects = [data for data in subjects if data["tenant"] != SYSTEM_TENANT]
    if not subjects or not (subscriptions := Subscriptions(tx, [SYSTEM_TENANT])).subscribers(SYSTEM_TENANT, alert):
        return
    console = tx.settings.public_url or tx.execute(select(Installation.console_url)).scalar() or ""
    rows = tx.execute(_UIDS, _IDS.of({data.get("endpoint_id", "") for data in subjects}))
    uids = {row.id: {"uid": row.uid} for row in rows if row.uid}
    subjects = [{**data, **uids.get(data.get("endpoint_id"), {})} for data in subjects]
    payloads = (
        {"type": alert, "timestamp": rfc3339(tx.now), "data": {**data, "link": console + _PAGES[alert].format(**data)}}
        for data in subjects
    )
    messages = [
        CheckedMessage(SYSTEM_TENANT, alert.value, msgspec.json.encode(payload), about_tenant=data["tenant"])
        for data, payload in zip(subjects, payloads, strict=True)
    ]
    # Filters may be checked inside the transaction here, because an operator wrote them and alerts are small.
    for recipients, alike in groupby(messages, subscriptions.recipients):
        publish_to(tx, list(alike), recipients, Priority.LIVE)


def remember_console_url(tx: Transaction, url: str, *, replace: bool = True) -> None:
    """Store the URL at which an operator reached the console while setting up alerts.

    Workers see no web request, so without `public_url` they build the links in alerts from this URL.
    """
    only = [] if replace else [Installation.console_url.is_(None)]
    tx.execute(update(Installation).where(*only).values(console_url=url))
