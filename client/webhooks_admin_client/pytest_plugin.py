"""Provides the `fake_webhooks` fixture. pytest loads this plugin automatically when the client is installed."""

import pytest

from .testing import FakeWebhooks


@pytest.fixture
def fake_webhooks() -> FakeWebhooks:
    """Return a fake webhooks-admin. Publish with its `client` or `async_client`, then check its `published` list."""
    return FakeWebhooks()
