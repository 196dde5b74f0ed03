"""The client of the webhooks-admin API. The classes that its methods return are in `models`."""

from .clients import AsyncClient, Client
from .errors import ApiError, NoAnswer, WebhooksError
from .inputs import NewMessage
from .pulling.consumers import AsyncConsumer, Consumer
from .pulling.deliveries import PulledDelivery

__all__ = [
    "ApiError",
    "AsyncClient",
    "AsyncConsumer",
    "Client",
    "Consumer",
    "NewMessage",
    "NoAnswer",
    "PulledDelivery",
    "WebhooksError",
]
