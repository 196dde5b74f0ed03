"""This product on PostgreSQL and Redis, as docs/operations.md sets it up."""

import json
import os
from collections.abc import Sequence

from ..product import BATCH, BATCH_PATH, open_installation
from ..traffic.workload import EVENT_TYPE
from .options import OURS, REPLIES
from .product import RETRY_SECONDS, TIMEOUT_SECONDS, Message, Product

_CORES = os.cpu_count() or 1
_EVENT_TYPE = EVENT_TYPE.encode()


class Ours(Product):
    """The concurrency is the number of web processes, then the number of workers."""

    NAME = OURS
    CONCURRENCY = dict.fromkeys(REPLIES, (min(_CORES, 4), _CORES))
    CANDIDATES = ((1, 1), (1, 2), (2, 2))
    BATCH = BATCH
    SUCCESSES = "SELECT FROM attempts WHERE error_code IS NULL"

    def start(self) -> None:
        web_processes, workers = self.concurrency
        settings = {
            "connect_timeout": TIMEOUT_SECONDS,
            "total_timeout": TIMEOUT_SECONDS,
            "retry_schedule": ", ".join(f"{seconds}s" for seconds in RETRY_SECONDS),
            "workers": web_processes,
        }
        installation = self.enter_context(open_installation(self.lab, **settings)).start(workers)
        self.url, self.key = installation.url, installation.api_key
        self.database_url = str(installation.settings["database_url"])
        for process in installation.processes:
            self.processes.setdefault("web" if process is installation.web else "workers", []).append(process)

    def tenant_request(self, tenant: str) -> None:
        return None

    def endpoint_request(self, tenant: str, url: str) -> bytes:
        return self.request("POST", f"/api/v1/tenants/{tenant}/endpoints", json.dumps({"url": url}).encode())

    def publish_request(self, messages: Sequence[Message]) -> bytes:
        if len(messages) == 1:
            [(tenant, payload)] = messages
            body = b'{"event_type":"%b","payload":%b}' % (_EVENT_TYPE, payload)
            return self.request("POST", f"/api/v1/tenants/{tenant}/messages", body)
        item = b'{"tenant":"%b","event_type":"%b","payload":%b}'
        items = b",".join(item % (tenant.encode(), _EVENT_TYPE, payload) for tenant, payload in messages)
        return self.request("POST", BATCH_PATH, b'{"messages":[%b]}' % items)
