"""Hookdeck's Outpost, with its three services in one process, its queues in RabbitMQ and its log in PostgreSQL."""

import json
from collections.abc import Sequence
from typing import ClassVar

from tests.support.processes import free_port

from ..traffic.workload import EVENT_TYPE
from .product import RETRY_SECONDS, TIMEOUT_SECONDS, Message, Peer, new_secret
from .rabbitmq import RabbitMQ


class Outpost(Peer):
    """The concurrency is `DELIVERY_MAX_CONCURRENCY`, then `LOG_MAX_CONCURRENCY`."""

    NAME = "outpost"
    CONCURRENCY: ClassVar = {"instant": (200, 10), "slow": (1000, 1000), "hanging": (10_000, 10)}
    CANDIDATES = ((50, 10), (200, 10), (400, 200), (1000, 1000), (4000, 10))
    SUCCESSES = "SELECT FROM attempts WHERE status = 'success'"

    def start(self) -> None:
        deliveries, log_writes = self.concurrency
        # By default RabbitMQ hands Outpost 2,000 messages at a time, which would cap a higher concurrency.
        rabbitmq = self.enter_context(RabbitMQ(prefetch=max(2000, deliveries)))
        self.processes["RabbitMQ"] = rabbitmq.processes
        self.database_url, redis_url = self.enter_context(self.lab.database_and_queue())
        # The persistence that Outpost's own Compose file gives Redis.
        self.lab.redis.command("CONFIG", "SET", "save", "20 1")
        port = free_port()
        self.url, self.key = f"http://127.0.0.1:{port}", new_secret()
        self.configure(
            {
                "DISABLE_TELEMETRY": "true",
                "API_PORT": port,
                "API_KEY": self.key,
                "API_JWT_SECRET": new_secret(),
                "AES_ENCRYPTION_SECRET": new_secret(),
                "POSTGRES_URL": f"{self.database_url}?sslmode=disable",
                "REDIS_HOST": "127.0.0.1",
                "REDIS_PORT": self.lab.redis.port,
                "REDIS_DATABASE": redis_url.rpartition("/")[2],
                "RABBITMQ_SERVER_URL": rabbitmq.url,
                "TOPICS": EVENT_TYPE,
                "DESTINATIONS_WEBHOOK_MODE": "standard",  # signs as the other two products do
                "MAX_DESTINATIONS_PER_TENANT": 10_000,
                "DELIVERY_TIMEOUT_SECONDS": TIMEOUT_SECONDS,
                "RETRY_SCHEDULE": ",".join(map(str, RETRY_SECONDS)),
                "DELIVERY_MAX_CONCURRENCY": deliveries,
                "LOG_MAX_CONCURRENCY": log_writes,
                # By default the last attempts of a run would be recorded up to 10 s late, and the clock would run on.
                "LOG_BATCH_THRESHOLD_SECONDS": 1,
            }
        )
        self.run(self.program, "migrate", "apply", "--yes")
        self.serve([self.program.with_name("outpost-server")], "/healthz")

    def tenant_request(self, tenant: str) -> bytes:
        return self.request("PUT", f"/api/v1/tenants/{tenant}", b"{}")

    def endpoint_request(self, tenant: str, url: str) -> bytes:
        destination = {"type": "webhook", "topics": ["*"], "config": {"url": url}}
        return self.request("POST", f"/api/v1/tenants/{tenant}/destinations", json.dumps(destination).encode())

    def publish_request(self, messages: Sequence[Message]) -> bytes:
        [(tenant, payload)] = messages
        body = b'{"tenant_id":"%b","topic":"%b","data":%b}' % (tenant.encode(), EVENT_TYPE.encode(), payload)
        return self.request("POST", "/api/v1/publish", body)
