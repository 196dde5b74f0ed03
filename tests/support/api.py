"""A producer's view of the HTTP API."""

from typing import Any

import httpx

from tests.support.waiting import wait_for

TENANT = "acme"


class Api(httpx.Client):
    """An httpx client for paths below /api/v1, with shortcuts that insist on success."""

    def __init__(self, origin: str, key: str) -> None:
        super().__init__(
            base_url=f"{origin}/api/v1",
            headers={"Authorization": f"Bearer {key}"},
            timeout=60,
            trust_env=False,
            verify=False,  # It speaks plain HTTP, and loading the root certificates is slow.
            # A connection per call, so that none is reused just as the server closes it.
            limits=httpx.Limits(max_keepalive_connections=0),
        )

    def call(self, method: str, path: str, body: object = None, **query: Any) -> Any:
        response = self.request(method, path, json=body, params=query)
        assert response.is_success, f"{method} {path} answered {response.status_code}: {response.text}"
        return response.json() if response.content else None

    def every(self, path: str, **query: Any) -> list[dict[str, Any]]:
        """All the pages of a list."""
        items = []
        while True:
            page = self.call("GET", path, limit=250, **query)
            items += page["data"]
            if not page["next_cursor"]:
                return items
            query["cursor"] = page["next_cursor"]

    def create_endpoint(self, url: str, tenant: str = TENANT, **fields: Any) -> dict[str, Any]:
        return self.call("POST", f"/tenants/{tenant}/endpoints", {"url": url, **fields})

    def publish(self, payload: object = None, event_type: str = "invoice.paid", tenant: str = TENANT) -> dict[str, Any]:
        body = {"event_type": event_type, "payload": {} if payload is None else payload}
        return self.call("POST", f"/tenants/{tenant}/messages", body)

    def publish_many(self, count: int, payload: object = None, event_type: str = "invoice.paid", tenant: str = TENANT):
        message = {"tenant": tenant, "event_type": event_type, "payload": {} if payload is None else payload}
        batches = ([message] * min(1000, count - done) for done in range(0, count, 1000))
        answers = (self.call("POST", "/messages/batch", {"messages": batch}) for batch in batches)
        return [published for answer in answers for published in answer["data"]]

    def deliveries(self, tenant: str = TENANT, **filters: Any) -> list[dict[str, Any]]:
        return self.every(f"/tenants/{tenant}/deliveries", **filters)

    def delivery(self, delivery_id: str, tenant: str = TENANT) -> dict[str, Any]:
        return self.call("GET", f"/tenants/{tenant}/deliveries/{delivery_id}")

    def attempts(self, delivery_id: str, tenant: str = TENANT) -> list[dict[str, Any]]:
        """Oldest first."""
        attempts = self.every(f"/tenants/{tenant}/deliveries/{delivery_id}/attempts")
        return sorted(attempts, key=lambda attempt: (attempt["series"], attempt["number"]))

    def wait_for_status(self, delivery_id: str, status: str, tenant: str = TENANT, timeout: float = 60):
        wait_for(lambda: self.delivery(delivery_id, tenant)["status"] == status, f"a {status} delivery", timeout)
        return self.delivery(delivery_id, tenant)
