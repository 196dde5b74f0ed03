"""A database and a queue as the first release left them, with a row in every table and a delivery in every status.

Every later release must open them, so nothing here may follow the product: no model or service is imported, and the
ciphertexts, hashes and jobs are frozen. A later schema gets a script of its own beside this one.
"""

import sqlite3
import time
from base64 import b64decode
from contextlib import closing
from hashlib import sha256
from pathlib import Path

import psycopg
import redis
import sqlalchemy as sa
from alembic import command
from alembic.config import Config

SECRET_KEY = "the secret key of the first release"
API_KEY = "whk_" + "0123456789abcdef" * 3
OPERATOR = ("operator", "a password of the first release")
PORTAL_TOKEN = "fedcba9876543210" * 3
PORTAL_LINK = f"/portal/enter?token={PORTAL_TOKEN}"
PAYLOAD = '{"b": 1.10, "a": "\\u00e9 é \\\\ \\t"}'.encode()
EXCERPT = "Tab\t, new line\n, \\N, 'quotes' and 😀"
KEYS = [b"the key of endpoint one", b"its key before the rotation"]  # of LIVE
PUBLIC_KEY = "whpk_XDyOXAvRhposz7ZEp9+ZRMTJF+dX8Zz1ul4q5KUpOBE="  # of PAUSED
LIVE, PAUSED, DISABLED, DELETED = (f"ep_6500000000000{number:019x}" for number in (1, 2, 3, 4))

WRAPPED_KEY = "vLa75jHvacIygY3UBAk6DZekGRoAsUfRHk4hZWdnKiDnij+/6hTwwsdWVXh23VXza7w+lDn4fdQ5U7Kl"
_SEALED = {
    LIVE: "C9XZ12akWYxsrMK4ZjTa1+odhf2moli1IpMsn6kD5OjGNxDRc+VAITACdZokQdJ5oHyt/4tMSDuiPU96vCQXf21WZEodeCurvyLa97Q"
    "LJiAZ0VHg69eOLSG5leAh5+QNVillUkmXdxXTrLea9pHPgZPidM4c0flYQUrIwGie1AZPe0gykBV6GJZnNBUinTMs6ByIxN74OTvpd8iKTj2v"
    "TH2iVIEZSZOqtUB7TmWrqMs5Zr0=",
    PAUSED: "gSwppwIsT+5+ESKGms2SBvg3HXOq1+2wcK1617Asy/sgRSQvVoqPNY/xoMO+rZL8tNvu0QcaJpNNE7EnYy9JyjpOi/LCbXN4D7FW/0S"
    "YDpyrtN0+9ph1aWbPcwKkoBt3uYYzqGdRRPXbFIR8ODpzAlCA8ZpnDB3USzqYJswlQmvR",
    DISABLED: "HbFaefariMWUrrQaR1YEL9YcAis0veGkEyPon6jVlB0tN51pzh78NsnhdmCrK4Emb831aiwSYXF8N6AsktoGDzVkYI0Jwi4/co7nT"
    "leYOcYjZqXKjj5GsxtCCEF9yenpW4RXZ3+YyAE05dcEQJjNb+fQ2AiP18zSQQ==",
    DELETED: "qQ57jtHrR6R/KHBUGWjampbXVbWUHKc69hULW4n+DTQfIth/Dbji4wRtOPD+jfI/dinJtlD6XG4RMFj2+M+DfMjD6FVbHpjeCnhhWu"
    "liXVn4xD7hmA==",
}
_PASSWORD_HASH = "$argon2id$v=19$m=65536,t=3,p=4$eypSIQxfNQdGwsUTyq+u8Q$MHAscuZ+gx/gvlMhL/uq0F+9yTYdA3GuLG9bFH991Co"

_RUN = "rdl_65000000000000000000000000000001"
_QUEUED = [
    b'{"id":"612484fe-0549-4802-b054-028fe0c8299c","name":"webhooks_admin.tasks.deliver","args":["0000000000000001"],'
    b'"eta":null}',
    b'{"id":"c5821bbf-b51a-4eb0-ab73-220fb6fe0071","name":"webhooks_admin.tasks.redeliver",'
    b'"args":["rdl_65000000000000000000000000000001","0000000000000003"],"eta":null}',
    b'{"id":"b9dc3d66-fbc3-4f1d-903e-f4e2d6729ce8","name":"webhooks_admin.tasks.prune_more","args":[],"eta":null}',
]
_DELAYED = (
    b'{"id":"524a2afa-fa74-4269-8577-6ee2639bf66c","name":"webhooks_admin.tasks.deliver","args":["0000000000000002"],'
    b'"eta":"2026-01-01T00:00:00.713003Z"}'
)
_SQLITE_QUEUE = """
CREATE TABLE counter (queue text not null, key text not null, value integer not null default 0, primary key(queue, key));
CREATE TABLE kv (queue text not null, key text not null, value blob not null, primary key(queue, key));
CREATE TABLE schedule (id integer not null primary key, queue text not null, data blob not null, timestamp real not null);
CREATE TABLE task (id integer not null primary key, queue text not null, data blob not null, priority real not null default 0);
"""  # noqa: E501
_POSTGRES_QUEUE = """
CREATE TABLE huey_kv (queue text not null, key text not null, value bytea not null, primary key(queue, key));
CREATE TABLE huey_schedule (id bigserial primary key, queue text not null, data bytea not null, timestamp double precision not null);
CREATE TABLE huey_task (id bigserial primary key, queue text not null, data bytea not null, priority double precision not null default 0.0);
CREATE TABLE huey_counter (queue text not null, key text not null, value bigint not null default 0, primary key(queue, key));
"""  # noqa: E501
_HOUR = 3600 * 10**6


def engine_for(url):
    return sa.create_engine(url.replace("postgresql://", "postgresql+psycopg://"), poolclass=sa.NullPool)


def make_database(url, receiver_url="http://127.0.0.1:9/"):
    """Its rows are an hour old, so that no pruning takes them. Returns them by table."""
    return fill(url, "0001", _rows(int(time.time()) * 10**6 - _HOUR, receiver_url))


def fill(url, revision, rows):
    with engine_for(url).begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(Path(__file__).parents[3] / "migrations"))
        command.upgrade(config, revision)
        for table, table_rows in rows.items():
            for row in table_rows:
                names, values = ", ".join(f'"{name}"' for name in row), ", ".join(f":{name}" for name in row)
                connection.execute(sa.text(f"INSERT INTO {table} ({names}) VALUES ({values})"), row)
    return rows


def make_queue(url, queued=_QUEUED, delayed=_DELAYED):
    if url.startswith("redis"):
        with redis.Redis.from_url(url) as client:
            client.lpush("huey.redis.webhooks", *queued)
            client.zadd("huey.schedule.webhooks", {delayed: 1767225600.713003})
        return
    if url.startswith("postgresql"):
        with psycopg.connect(url) as queue:
            queue.execute(_POSTGRES_QUEUE)
            for job in queued:
                queue.execute("INSERT INTO huey_task (queue, data) VALUES ('webhooks', %s)", [job])
            queue.execute("INSERT INTO huey_schedule VALUES (DEFAULT, 'webhooks', %s, 1767225600.713003)", [delayed])
        return
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as queue, queue:
        queue.executescript(_SQLITE_QUEUE)
        queue.executemany("INSERT INTO task (queue, data) VALUES ('webhooks', ?)", [(job,) for job in queued])
        queue.execute("INSERT INTO schedule VALUES (1, 'webhooks', ?, 1767225600.713003)", [delayed])


def delivery_named(rows, event_type):
    """Each delivery's event type says which case it is."""
    return next(row for row in rows["deliveries"] if row["event_type"] == event_type)


def _rows(then, receiver_url):
    def new_id(prefix, number):
        return f"{prefix}_{then:013x}{number:019x}"

    def endpoint(endpoint_id, **fields):
        return {
            "id": endpoint_id,
            "tenant": "acme",
            "created_at": then,
            "url": receiver_url,
            "description": "Bücher & <co>",
            "event_types": '["case.*"]',
            "header_names": "[]",
            "signing": "standard",
            "sealed": b64decode(_SEALED[endpoint_id]),
            "consecutive_failures": 0,
            **fields,
        }

    refused = {"attempts": 1, "error_code": "http_status", "status_code": 500}
    cases = {
        "queued": {"status": "pending", "due_at": then, "token": "0000000000000001"},
        "delayed": {"status": "retrying", "due_at": then, "token": "0000000000000002", **refused},
        "abandoned": {"status": "sending", "token": "0000000000000004", "claim_expires_at": then + 30 * 10**6},
        "later": {"status": "retrying", "due_at": then + 9 * _HOUR, "copies": 0, **refused},
        "succeeded": {"status": "succeeded", "attempts": 1, "status_code": 200},
        "failed": {"status": "failed", **refused},
        "pruned": {"status": "failed", **refused},
        "paused": {"status": "pending", "due_at": then, "endpoint_id": PAUSED},
        "disabled": {"status": "cancelled", "cancel_reason": "endpoint_disabled", "endpoint_id": DISABLED},
        "deleted": {"status": "cancelled", "cancel_reason": "endpoint_deleted", "endpoint_id": DELETED},
    }
    messages, deliveries, attempts = [], [], []
    for number, (case, state) in enumerate(cases.items()):
        about = {"tenant": "acme", "event_type": f"case.{case}"}
        message_id, delivery_id = new_id("msg", number), new_id("dlv", number)
        body = {"payload_pruned": case == "pruned", "payload": None if case == "pruned" else PAYLOAD}
        once = {"idempotency_key": case, "payload_digest": sha256(PAYLOAD).digest()}
        messages.append({"id": message_id, "created_at": then, **about, **body, **once})
        route = {"message_id": message_id, "endpoint_id": LIVE, "payload_size": len(PAYLOAD), "priority": 1}
        deliveries.append({"id": delivery_id, "created_at": then, **about, **route, **state})
        if state.get("attempts"):
            attempts.append(
                {"id": new_id("att", number), "delivery_id": delivery_id, "endpoint_id": LIVE, **about}
                | {"series": 1, "number": 1, "started_at": then, "duration_ms": 12, "address": "127.0.0.1"}
                | {"status_code": state["status_code"], "error_code": state.get("error_code")}
                | {"response_truncated": False, "response_excerpt": None if case == "pruned" else EXCERPT}
            )
    return {
        "installation": [{"id": 1, "wrapped_key": b64decode(WRAPPED_KEY), "console_url": "https://hooks.test"}],
        "tenants": [{"id": tenant, "created_at": then} for tenant in ("acme", "Zeta", "_system")],
        "endpoints": [
            endpoint(
                LIVE,
                url=receiver_url.replace("://", "://***@"),
                header_names='["X-Token"]',
                grace_ends_at=then + 24 * _HOUR,
            ),
            endpoint(PAUSED, signing="ed25519", paused_at=then, rate_limit_per_minute=600, paid_until=then),
            endpoint(DISABLED, signing="rfc9421", key_id="one", disabled_at=then, disabled_reason="failures"),
            endpoint(DELETED, deleted_at=then),
        ],
        "event_types": [
            {"name": "case.queued", "created_at": then, "description": "", "example": b"{}", "schema": b"{}"},
            {"name": "Case.Upper", "created_at": then, "description": "Sorts first byte by byte."},
        ],
        "messages": messages,
        "deliveries": deliveries,
        "attempts": attempts,
        "redeliveries": [
            {"id": _RUN, "endpoint_id": LIVE, "tenant": "acme", "created_at": then, "started_by": "operator (console)"}
            | {"since": then - _HOUR, "until": then + 10**6, "include_cancelled": False, "untouched_since": then}
            | {"status": "running", "queued": 0, "skipped_pruned": 0, "cursor": f"dlv_{then - _HOUR:013x}"}
            # Queued in the future, as it were, so that only its job and no sweep can move it on.
            | {"token": "0000000000000003", "copies": 0, "dispatched_at": then + 2 * _HOUR}
        ],
        "rollups": [
            {"endpoint_id": endpoint_id, "hour": hour, "error_code": "http_status", "status_code": 500}
            | {"bucket_ms": 25, "attempts": 4, "total_ms": 48, "last_at": then}
            for endpoint_id, hour in ((LIVE, then - then % _HOUR), ("*", then - then % _HOUR), ("*", 0))
        ],
        "workers": [
            {"id": new_id("wrk", 1), "host": "old", "pid": 1, "started_at": then, "seen_at": then, "in_flight": 1}
        ],
        "api_keys": [
            {"id": new_id("key", 1), "name": "shop", "hint": API_KEY[:10], "created_at": then}
            | {"token_hash": sha256(API_KEY.encode()).hexdigest()}
        ],
        "operators": [
            {"id": new_id("op", 1), "name": OPERATOR[0], "password_hash": _PASSWORD_HASH}
            | {"read_only": False, "created_at": then}
        ],
        "operator_sessions": [{"token_hash": "0" * 64, "operator_id": new_id("op", 1), "expires_at": then + 8 * _HOUR}],
        "login_failures": [{"subject": "1" * 64, "count": 2, "last_at": then}],
        "portal_links": [
            {"id": new_id("lnk", 1), "token_hash": sha256(PORTAL_TOKEN.encode()).hexdigest(), "tenant": "acme"}
            | {"read_only": True, "expires_at": then + 24 * _HOUR}
        ],
        "audit_entries": [
            {"id": new_id("aud", 1), "created_at": then, "channel": "api", "actor": "shop", "detail": ""}
            | {"action": "endpoint.created", "tenant": "acme", "endpoint_id": LIVE}
        ],
    }
