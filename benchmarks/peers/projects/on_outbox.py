"""django-outbound-webhooks: `on_outbox.py relay` sends, and with endpoint URLs for arguments it publishes."""

import base64
import json
import sys
from dataclasses import dataclass

from common import produce, set_up
from django.core.management import call_command
from django.db import transaction

set_up(
    INSTALLED_APPS=[
        "django.contrib.contenttypes",
        "django.contrib.auth",
        "django_domain_events",
        "django_outbound_webhooks",
    ],
    DJANGO_OUTBOUND_WEBHOOKS={"ALLOW_PRIVATE_ADDRESSES": True, "TENANT_SCOPE_KEY": "tenant"},
    DJANGO_DOMAIN_EVENTS={"BATCH_SIZE": 10},
)

from django_domain_events import attributed, event, fire  # noqa: E402
from django_outbound_webhooks import register_endpoint  # noqa: E402


@event(name="billing.InvoicePaid")
@dataclass(frozen=True)
class InvoicePaid:
    id: str
    note: str


def add_endpoint(index: int, url: str) -> None:
    secret = "whsec_" + base64.b64encode(b"s" * 32).decode()
    register_endpoint(name=str(index), url=url, secret=secret, event_names=["billing.InvoicePaid"], tenant=str(index))


def publish(endpoint: int, payload: str) -> None:
    with transaction.atomic(), attributed(tenant=str(endpoint)):
        fire(InvoicePaid(**json.loads(payload)))


if sys.argv[1:] == ["relay"]:
    print("relay ready.", flush=True)
    call_command("deliver_events")
else:
    produce(add_endpoint, publish)
