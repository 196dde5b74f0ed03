"""Connections to the Redis server that its Sentinels currently call the primary."""

from typing import Any

from redis import RedisError
from redis.sentinel import MasterNotFoundError, Sentinel, SentinelConnectionPool

from ..settings.sentinel_url import parse_sentinel_url


class _Sentinels(Sentinel):
    sentinels: list[Any]

    def discover_master(self, service_name: str) -> tuple[str, int]:
        # redis-py's own method reorders its list in place, so two threads can overwrite a Sentinel, which is then never
        # asked again. Its error also takes a thousand characters for each Sentinel.
        sentinels, answers = self.sentinels, []
        for sentinel in sentinels:
            try:
                state = sentinel.sentinel_masters().get(service_name)
            except RedisError as error:
                answer = str(error).rstrip(".")
            else:
                if state and self.check_master_state(state, service_name):
                    self.sentinels = [sentinel, *(other for other in sentinels if other is not sentinel)]
                    return state["ip"], state["port"]
                answer = "its primary is down" if state else f"it knows no primary named {service_name}"
            answers.append("Sentinel {host}:{port}: ".format_map(sentinel.get_connection_kwargs()) + answer)
        raise MasterNotFoundError("; ".join(answers))


class SentinelPool(SentinelConnectionPool):
    """Asks the Sentinels for the primary whenever it opens a connection."""

    def __init__(self, url: str, **timeouts: float) -> None:
        parsed = parse_sentinel_url(url, "queue_url")
        shared = {**timeouts, **parsed.tls}
        sentinels = _Sentinels(parsed.sentinels, sentinel_kwargs={**shared, **parsed.sentinel_login})
        super().__init__(parsed.name, sentinels, db=parsed.database, **shared, **parsed.login)

    def disconnect(self, inuse_connections: bool = True) -> None:
        super().disconnect(inuse_connections)
        for sentinel in self.sentinel_manager.sentinels:
            sentinel.connection_pool.disconnect(inuse_connections)
