import json

import pytest
from webtest import TestApp

from tests.support.engine import Engine
from webhooks_admin.access import api_keys


class Client:
    """The application in this process. A path is the tenant acme's, unless it starts with a slash."""

    def __init__(self, app, store, key):
        self.app, self.store, self.key = app, store, key

    def with_key(self, tenant=None, name="billing", scope=None):
        with self.store.write() as tx:
            return Client(self.app, self.store, api_keys.create_key(tx, name, tenant, scope)[1])

    def send(self, method, path, body=b"", headers=None):
        return self.app.request(
            f"/api/v1{path}" if path.startswith("/") else f"/api/v1/tenants/acme/{path}",
            method=method,
            body=body if isinstance(body, bytes) else json.dumps(body).encode(),
            headers={**({"Authorization": f"Bearer {self.key}"} if self.key else {}), **(headers or {})},
            expect_errors=True,
        )

    def call(self, method, path, body=b"", status=200, headers=None):
        response = self.send(method, path, body, headers)
        assert response.status_code == status, f"{method} {path}: {response.text[:500]}"
        if status >= 400:
            assert response.content_type == "application/problem+json"
            assert response.json["status"] == status
        return response.json if response.body else None

    def get(self, path, status=200):
        return self.call("GET", path, status=status)

    def post(self, path, body=b"", status=200, headers=None):
        return self.call("POST", path, body, status, headers)

    def ids(self, path, name="id"):
        """From all the pages of a list."""
        found, cursor = [], ""
        while cursor is not None:
            page = self.get(f"{path}{'&' if '?' in path else '?'}limit=2&cursor={cursor}")
            found, cursor = found + [item[name] for item in page["data"]], page["next_cursor"]
        return found

    def add_endpoint(self, **fields):
        return self.post("endpoints", {"url": "http://127.0.0.1/hook", **fields}, 201)

    def publish(self, payload=1, event_type="invoice.paid", status=202, key=None):
        headers = {"Idempotency-Key": key} if key else None
        return self.post("messages", {"event_type": event_type, "payload": payload}, status, headers)


@pytest.fixture
def make_api(make_web_app):
    """`make_api(**settings)`. Unless a `queue_url` is given, the test plays the queue and the worker."""

    def make(**settings):
        app = TestApp(make_web_app(**settings))
        store = app.app.registry.runtime.store
        store.tally.write_after = None  # nothing is stored behind the test's back
        store.jobs, store.events = [], []
        if "queue_url" not in settings:
            store.enqueue = store.jobs.extend
        return Client(app, store, None).with_key()

    return make


@pytest.fixture
def api(make_api):
    return make_api()


@pytest.fixture
def engine(api):
    return Engine(api.store)
