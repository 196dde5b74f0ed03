"""A database and a queue as the second release left them when it was stopped in the middle of every kind of work.

As in `first_release`, nothing here may follow the product. Each tenant has one endpoint and stands for one subject, and
each delivery's event type says which case it is.
"""

import json
from base64 import b64decode
from hashlib import sha256

from . import first_release

SECRET_KEY = first_release.SECRET_KEY
NOW = 1_794_052_800_000_000  # 2026-11-07 12:00 UTC, in microseconds
MINUTE, HOUR = 60 * 10**6, 3600 * 10**6
THEN = NOW - HOUR
BEHIND = 221_845_392_000_000_000  # 9000-01-01, the `due_at` of what waits for the head of its line

# Each marker is in one kind of value that was stored as plain text.
MARKERS = (b"payload-marker", b"excerpt-marker", b"error-marker", b"url-marker", b"template-marker", b"token-marker")
PAYLOAD = '{"b": 1.10, "a": "payload-marker \\u00e9 é"}'.encode()
EXCERPT = "excerpt-marker, tab\t, new line\n, \\N, 'quotes' and 😀"
TEMPLATE = '{"template-marker é": {{ payload.b }}}'
OAUTH = {"token_url": "https://login.example/token-marker", "client_id": "shop", "scope": None, "audience": None}
OAUTH |= {"auth_method": "basic"}
CREDENTIALS = ("the-header-secret", "the-client-secret")  # of the endpoint of "shaped"

_SEALED = {
    "shaped": "fiBkS8fi9qm/hK9bael+B+rLZWBsQxT5wXy85voDCyglrXLnTIEqvJFQ631clTBRXCdO3uSHLWuBEIsnVJzWBrVo5/g+v38KuIxfSA"
    "FuEVpVGl0+BZk2D+rMOEp6gUoJunFJpvgoLXQ0hehqoI/3iAa8BlP+bDtnOwYfsgkLAM1q62r/d95IFmcmGwJAapWwj8RvmvwEt+rvT0MZgTY6eh"
    "IUiK2hbUIMpP9fmnDctkZwoeO6KF9mptNz96ASh5zzaeErzC0GM+60faVKNcFqvlAHl+fawtdsh4DLJvghHZduuHK28SpvCkhIivPo3Gd1fb+u5O"
    "WjV7QTCk/+Gn6xjxhTZ2OwxsUFk33q",
    "waiting": "ur8k4Bzfy83ZsowW7WMxZBLmTiO3K1X0V3gpw1lCAiQPtPRXQhkP4MoZ76iAYIP8Kk96EjGA+KMMCN33Frs=",
    "ordered": "vlrhxEIW0Vn8hL7znU5KBuQ447Nk/ntCSuv+XN6ybPCUI5CHkUKel7wJKF5NUxDAeNDiv2Jhc4iqPpK9Gik=",
    "breaker": "UTAsqHBtJOpelX6yslxphvJBt7Why4+i/3IJJJK96aixnqSqWmnlt6YJ2sr0WKy1L1PpGlAsscFg3df4QI8=",
    "missed": "Y6Oylqdw3+ISl39BzgjuIzs2Oa3qsIYZim8jWwHzlfzhgHov7MqODsk+hHWaf9JpKoO8yqfW71DzmpLtZHQ=",
    "redelivery": "4XnWp93IM9xTYlEy6FUCvPgqNi//e2FT8vHmgHCRedXzOse3gi66850NC7SlggQcV2nzD/Eo4IcFtNiFX2s=",
    "replay": "E5xasuH4N0vMvygaSK4UFJxKn7osydC5ysj7xZRXXrHaDYGHdR9gV/ydpBxiulYlgz3GfqUcErGFnj4cZNY=",
    "recovery": "uqopbrR7TdTzyqKmPXUmJrmvj5nQeTDi06pDdSJEc0nSs4y86W4d5WdXGeuaETh/tMdLrxWCRkAsFz+cs3I=",
    "erasure": "xVM4uudUX1fTyqw7vFcX5Y3FKUlgW5rn7mPhdc+R4uIi6oLzTUaPSyPUB0SMTsiOpwypvHVsFxmDIAmrNuc=",
    "cancelling": "lxDNbpnEQ6GgFw408bUKaJLFrd0CQVFKVzBm8aNIh4OzpAiqZh+dMO7vUC+GX2t72i+7MlwYtodjeN3JywM=",
    "hurrying": "+QQkhwbK8RfpshCKhLk8EvYsVXdTKz4gn+MIQ0t8+pBXtfGBzAt0/ouFWtfV4uLLXf1dP7alGXP+xfvlwDc=",
    "lining": "jZQV57fYSNZZonb+8ivb1yOAQkYteCakiQOzA4hHgcyY5qj02ooIw6CPsLEObYwbJ88GhVSOAEGI//ZDNik=",
}
ENDPOINTS = {tenant: f"ep_6600000000000{number:019x}" for number, tenant in enumerate(_SEALED, 1)}
RUNS = {tenant: f"rdl_{ENDPOINTS[tenant][3:]}" for tenant in ("shaped", "missed", "redelivery", "replay", "recovery")}
RECOVERY, ERASURE = f"rcv_{THEN:013x}{1:019x}", f"ers_{THEN:013x}{1:019x}"

_PENDING = {"status": "pending", "due_at": THEN}
_REFUSED = {"attempts": 1, "error_code": "http_status", "status_code": 500}
_FAILED = {"status": "failed", **_REFUSED}
_SUCCEEDED = {"status": "succeeded", "attempts": 1, "status_code": 200}
_RETRYING = {"status": "retrying", "due_at": NOW + HOUR, "scheduled_at": NOW + HOUR, **_REFUSED}
_SENDING = {"status": "sending", "token": "claim", "claim_expires_at": THEN + MINUTE}
_DISABLED = {"status": "cancelled", "cancel_reason": "endpoint_disabled", "cancelled_at": THEN + MINUTE}
_RESENT = {**_PENDING, "series": 2, "priority": 2, "redelivered_at": THEN + 5 * MINUTE}
_AFTER_FAILING = {**_RESENT, "earlier_status": "failed", "earlier_attempts": 1}
_AFTER_DISABLING = {**_RESENT, "earlier_status": "cancelled", "earlier_attempts": 0}
_AFTER_DISABLING |= {"earlier_cancel_reason": "endpoint_disabled", "cancelled_at": THEN + MINUTE}
_IN_A_RUN = {"redelivery_id": RUNS["missed"]}


def _in_line(tenant, place):
    return {"line": f"{ENDPOINTS[tenant]} key", "place": THEN + place}


# In the order in which they were published. None is a message without a delivery.
_CASES = {
    "shaped.echoed": _FAILED,
    "shaped.being_taken_back": {**_AFTER_FAILING, "redelivery_id": RUNS["shaped"]},
    "waiting.test": {**_FAILED, "priority": 0},
    "waiting.later": _RETRYING,
    "waiting.queued": {**_PENDING, "token": "queued", "copies": 2, "dispatched_at": THEN + MINUTE},
    "waiting.delayed": {**_RETRYING, "due_at": THEN, "scheduled_at": THEN, "token": "delayed"},
    "waiting.abandoned": _SENDING,
    "waiting.erased": {**_SENDING, "dismissed_series": 1},
    "ordered.third": {**_PENDING, "due_at": BEHIND, **_in_line("ordered", 3)},
    "ordered.first": {**_RETRYING, **_in_line("ordered", 1)},
    "ordered.second": {**_PENDING, "due_at": BEHIND, **_in_line("ordered", 2)},
    "breaker.retry": {**_RETRYING, "due_at": THEN, "scheduled_at": THEN},
    "breaker.held": _PENDING,
    "missed.failed": _FAILED,
    "missed.disabled": _DISABLED,
    "missed.dismissed": {**_FAILED, "dismissed_series": 1},
    "missed.failed_again": {**_AFTER_FAILING, **_FAILED, "due_at": None, "dismissed_series": 1},
    "missed.by_hand": {**_DISABLED, "cancel_reason": "manual"},
    "missed.pruned": {**_FAILED, "dismissed_series": 1},
    "missed.succeeded": _SUCCEEDED,
    "missed.taken_back": {**_AFTER_DISABLING, **_DISABLED, "series": 1, "due_at": None, "redelivered_at": None},
    "missed.run_after_failing": _AFTER_FAILING | _IN_A_RUN,
    "missed.run_after_disabling": _AFTER_DISABLING | _IN_A_RUN,
    "missed.run_after_dismissing": {**_AFTER_FAILING, **_IN_A_RUN, "dismissed_series": 1},
    "missed.run_made": {**_RESENT, **_IN_A_RUN, "series": 1},
    "missed.test": {**_FAILED, "priority": 0},
    "redelivery.queued": {**_AFTER_FAILING, "redelivery_id": RUNS["redelivery"]},
    "redelivery.ahead": _FAILED,
    "replay.passed": None,
    "replay.ahead": None,
    "recovery.ahead": _DISABLED,
    "erasure.waiting": _PENDING,
    "erasure.succeeded": _SUCCEEDED,
    "cancelling.pending": _PENDING,
    "cancelling.retrying": _RETRYING,
    "hurrying.one": _RETRYING,
    "hurrying.two": _RETRYING,
    "lining.first": {**_PENDING, **_in_line("lining", 0)},
    "lining.second": _PENDING,
    "lining.third": _PENDING,
    "_system.about_missed": None,
    "_system.about_erasure": None,
    "_system.test": None,
}
_PAYLOADS = {
    "waiting.erased": None,
    "missed.pruned": None,
    "_system.about_missed": b'{"data": {"tenant": "missed", "link": ""}}',
    "_system.about_erasure": b'{"data": {"tenant": "erasure", "link": ""}}',
    "_system.test": b'{"data": ["tenant"]}',
}


def time_of(case):
    return THEN + list(_CASES).index(case) * 1000


def id_of(case, prefix="dlv"):
    return f"{prefix}_{time_of(case):013x}{0xABC:019x}"


def make_database(url):
    """Returns its rows by table."""
    return first_release.fill(url, "0002", _rows())


def make_queue(url):
    def job(name, *arguments, eta=None):
        fields = {"id": f"{name} {arguments}", "name": f"webhooks_admin.tasks.{name}", "args": arguments, "eta": eta}
        return json.dumps(fields).encode()

    queued = [
        job("deliver", "queued"),
        *(job("redeliver", RUNS[tenant], tenant) for tenant in ("shaped", "redelivery", "replay")),
        job("recover", RECOVERY, "recovery"),
        job("erase", ERASURE, "erasure"),
        *(job("change_backlog", ENDPOINTS[tenant]) for tenant in ("cancelling", "hurrying", "lining")),
    ]
    first_release.make_queue(url, queued, job("deliver", "delayed", eta="2026-01-01T00:00:00.713003Z"))


def _rows():
    tenants = [{"id": tenant, "created_at": THEN} for tenant in (*ENDPOINTS, "_system")]
    revision = {"endpoint_id": ENDPOINTS["shaped"], "revision": 0, "replaced_at": NOW - MINUTE, "headers": "{}"}
    return {
        "installation": [{"id": 1, "wrapped_key": b64decode(first_release.WRAPPED_KEY)}],
        "tenants": tenants,
        "endpoints": _endpoints(),
        "endpoint_revisions": [{**revision, "url": "https://earlier.example/url-marker"}],
        **_history(),
        **_jobs(),
    }


def _endpoints():
    def failing_since(case):
        return {"failing_since": time_of(case), "error_code": "http_status", "status_code": 500}

    own = {
        "shaped": {"template": TEMPLATE, "oauth": json.dumps(OAUTH), "header_names": '["X-Key"]', "revision": 1},
        "waiting": failing_since("waiting.test"),
        "ordered": {"ordered": True},
        "breaker": {**failing_since("breaker.retry"), "breaker_opened_at": NOW - MINUTE, "probe_at": NOW + 30 * MINUTE},
        "missed": {**failing_since("missed.test"), "paused_at": THEN},
        "erasure": {"deleted_at": THEN},
        "cancelling": {"disabled_at": NOW - MINUTE, "disabled_reason": "gone", "cancelling_before": NOW - MINUTE},
        "hurrying": {"retry_cursor": "", "retry_all": True},
        "lining": {"ordered": True, "order_cursor": f"1 {THEN} {id_of('lining.first')}"},
    }
    return [
        {"id": endpoint_id, "tenant": tenant, "created_at": THEN - HOUR, "url": f"http://127.0.0.1/url-marker/{tenant}"}
        | {"description": "", "event_types": "[]", "header_names": "[]", "signing": "standard"}
        | {"sealed": b64decode(_SEALED[tenant]), "consecutive_failures": 0, **own.get(tenant, {})}
        for tenant, endpoint_id in ENDPOINTS.items()
    ]


def _history():
    messages, tags, deliveries, attempts = [], [], [], []
    for case, state in _CASES.items():
        tenant, payload = case.partition(".")[0], _PAYLOADS.get(case, PAYLOAD)
        about, message_id = {"tenant": tenant, "event_type": case}, id_of(case, "msg")
        messages.append(
            {"id": message_id, "created_at": time_of(case), "payload": payload, "payload_pruned": not payload, **about}
            | {"idempotency_key": case, "payload_digest": sha256(PAYLOAD).digest(), "ordering_key": "key"}
            | {"tags": json.dumps(["Größe"]), "traceparent": f"00-{'1' * 32}-{'2' * 16}-01"}
        )
        tags.append({"message_id": message_id, "tag": "Größe", "tenant": tenant})
        if state is None:
            continue
        about["endpoint_id"] = ENDPOINTS[tenant]
        deliveries.append(
            {"id": id_of(case), "message_id": message_id, "created_at": time_of(case), "payload_size": len(PAYLOAD)}
            | {"priority": 1, **about, **state}
        )
        if state.get("attempts"):
            excerpt = f"Got {' and '.join(CREDENTIALS)}." if case == "shaped.echoed" else payload and EXCERPT
            attempts.append(
                {"id": id_of(case, "att"), "delivery_id": id_of(case), "started_at": time_of(case), **about}
                | {"series": state.get("series", 1), "number": 1, "duration_ms": 12, "address": "127.0.0.1"}
                | {"status_code": state["status_code"], "error_code": state.get("error_code"), "retry_after": 7}
                | {"error_message": state.get("error_code") and "error-marker"}
                | {"response_truncated": case == "missed.failed", "response_excerpt": excerpt}
            )
    return {"messages": messages, "message_tags": tags, "deliveries": deliveries, "attempts": attempts}


def _jobs():
    def job(token):
        return {"created_at": NOW - 2 * MINUTE, "token": token, "copies": 0, "dispatched_at": NOW - MINUTE}

    running = {"started_by": "shop (api)", "since": THEN, "until": NOW - 2 * MINUTE, "status": "running"}
    own = {
        "shaped": {"status": "stopped", "stop_reason": "manual", "ended_at": NOW, "taking_back": True, "queued": 1},
        "missed": {"status": "finished", "ended_at": NOW, "queued": 4},
        "redelivery": {"cursor": id_of("redelivery.queued"), "queued": 1},
        "replay": {"cursor": id_of("replay.passed", "msg"), "replay": True},
        "recovery": {"recovery_id": RECOVERY},
    }
    return {
        "redeliveries": [
            {"id": run_id, "endpoint_id": ENDPOINTS[tenant], "tenant": tenant, **job(tenant), **running}
            | {"include_cancelled": True, "untouched_since": THEN, "queued": 0, "skipped_pruned": 0}
            | {"cursor": f"dlv_{THEN:013x}", **own[tenant]}
            for tenant, run_id in RUNS.items()
        ],
        "recoveries": [
            {"id": RECOVERY, "tenant": "recovery", "error_codes": "[]", "cursor": None, **job("recovery"), **running}
            | {"endpoints": 1, "enabled": 1, "skipped_endpoints": 0, "retried": 0}
        ],
        "erasures": [
            {"id": ERASURE, "tenant": "erasure", "stage": "removing", "stage_since": NOW - MINUTE, **job("erasure")}
            | {"table_name": "deliveries", "cursor": "", "removed": 3}
        ],
    }
