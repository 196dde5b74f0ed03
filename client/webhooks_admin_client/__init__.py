"""The client of the webhooks-admin API. The classes that its methods return are in `models`."""

from .clients import AsyncClient, Client
from .errors import ApiError, NoAnswer, WebhooksError
from .inputs import NewMessage

__all__ = ["ApiError", "AsyncClient", "Client", "NewMessage", "NoAnswer", "WebhooksError"]
