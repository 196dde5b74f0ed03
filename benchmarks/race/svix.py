"""Svix's open-source server, with its queue in Redis and its cache in memory, as it advises for one instance."""

import json
from collections.abc import Sequence
from typing import ClassVar

from tests.support.processes import free_port

from ..traffic.workload import EVENT_TYPE
from .product import RETRY_SECONDS, TIMEOUT_SECONDS, Message, Peer, new_secret


class Svix(Peer):
    """The concurrency is `worker_max_tasks`, where 0 is no limit, then `db_pool_max_size`."""

    NAME = "svix"
    CONCURRENCY: ClassVar = {"instant": (500, 100), "slow": (500, 20), "hanging": (0, 20)}
    CANDIDATES = ((500, 10), (500, 20), (500, 100), (100, 20), (0, 20))
    SUCCESSES = "SELECT FROM messageattempt WHERE status = 0"

    def start(self) -> None:
        tasks, connections = self.concurrency
        self.database_url, redis_url = self.enter_context(self.lab.database_and_queue())
        # The persistence that Svix's own Compose file gives Redis.
        self.lab.redis.command("CONFIG", "SET", "save", "60 500", "appendonly", "yes", "appendfsync", "everysec")
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}"
        # Svix sends telemetry only if it is given an address for Sentry or OpenTelemetry.
        settings = {
            "listen_address": address,
            "environment": "prod",
            "jwt_secret": f"jwt-{new_secret()}",
            "main_secret": f"main-{new_secret()}",
            "db_dsn": self.database_url,
            "redis_dsn": redis_url,
            "whitelist_subnets": "[127.0.0.1/32]",
            "worker_request_timeout": TIMEOUT_SECONDS,
            "retry_schedule": list(RETRY_SECONDS),
            "worker_max_tasks": tasks,
            "db_pool_max_size": connections,
        }
        self.configure({f"SVIX_{name.upper()}": value for name, value in settings.items()})
        self.key = self.run(self.program, "jwt", "generate").split()[-1]
        self.serve([self.program, "--run-migrations"], "/api/v1/health")

    def tenant_request(self, tenant: str) -> bytes:
        return self.request("POST", "/api/v1/app", json.dumps({"name": tenant, "uid": tenant}).encode())

    def endpoint_request(self, tenant: str, url: str) -> bytes:
        return self.request("POST", f"/api/v1/app/{tenant}/endpoint", json.dumps({"url": url}).encode())

    def publish_request(self, messages: Sequence[Message]) -> bytes:
        [(tenant, payload)] = messages
        body = b'{"eventType":"%b","payload":%b}' % (EVENT_TYPE.encode(), payload)
        # Without the parameter, Svix would also copy the payload into its answer.
        return self.request("POST", f"/api/v1/app/{tenant}/msg?with_content=false", body)
