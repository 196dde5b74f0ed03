import pytest

from webhooks_admin import chunked
from webhooks_admin.db.jobs import Continue, Kind
from webhooks_admin.usage import folding
from webhooks_admin.web.api.resources import usage


@pytest.fixture
def three_days(engine):
    """Each tenant has usage on November 7, 8 and 9. Some is folded, some is not, and one day has both kinds."""
    for number, (tenant, hours) in enumerate([("acme", 0), ("globex", 24)] * 3):
        engine.publish_many(1, tenant, b"123")
        if number == 2:
            chunked.run_to_the_end(engine.store, folding.find_chunk, Continue(Kind.FOLD_USAGE))
            engine.publish_many(1, tenant, b"123")
        engine.clock.advance(hours=hours)


def test_usage_is_paged_from_the_newest_day(api, three_days):
    assert api.ids("/usage", "day") == [f"2026-11-0{day}" for day in (9, 9, 8, 8, 7, 7)]
    assert api.ids("/usage", "tenant") == ["globex", "acme"] * 3
    assert api.ids("/usage", "messages") == [1, 1, 1, 2, 1, 1]
    expected = {"tenant": "acme", "day": "2026-11-09", "messages": 1, "payload_bytes": 3, "attempts": 0}
    assert api.get("/usage?tenant=acme&limit=1")["data"] == [expected]


def test_every_day_that_the_range_touches_counts_in_full(api, three_days):
    for query, days in {
        "since=2026-11-08&until=2026-11-09": [8],
        "since=2026-11-08 23:59&until=2026-11-09 00:01": [9, 8],
        "since=2026-11-09T00:30:00%2B01:00": [9, 8],
        "until=2026-11-08": [7],
        "since=1d": [9],
        "since=0001-01-01&until=9999-12-31": [9, 8, 7],
    }.items():
        found = api.ids(f"/usage?tenant=acme&{query.replace(' ', '%20')}", "day")
        assert found == [f"2026-11-0{day}" for day in days], query


def test_a_tenant_s_key_sees_only_its_own_usage(api, three_days):
    own = api.with_key("acme")
    assert own.ids("/usage", "tenant") == own.ids("/usage?tenant=%20acme", "tenant") == ["acme"] * 3
    own.get("/usage?tenant=globex", 404)


@pytest.mark.parametrize("backend", ["sqlite"])
def test_bad_input_names_its_field(api):
    stats = f"endpoints/{api.add_endpoint()['id']}/stats"
    for path, field in {
        "/usage?since=soon": "since",
        "/usage?since=1d&until=2d": "until",
        "/usage?cursor=x": "cursor",
        "/usage?tenant=a%00b": "tenant",
        f"{stats}?since=2030-01-01": "since",
    }.items():
        assert api.get(path, 422)["field"] == field


def test_an_endpoint_s_stats(api, engine, monkeypatch):
    api.add_endpoint(uid="shop")
    nothing = {"p50": None, "p95": None, "p99": None}
    counts = {"since": "2026-11-06T12:00:00Z", "succeeded": 0, "failed": 0, "waiting": 0, "capped": False}
    assert api.get("endpoints/shop/stats") == {**counts, "delay_ms": nothing, "response_ms": nothing}
    engine.publish()
    engine.clock.advance(40)
    engine.finish(engine.claim(), duration_ms=300)
    engine.fail_many(2), engine.publish_many(3)

    found = api.get("endpoints/shop/stats?since=1h")

    assert [found[name] for name in ("succeeded", "failed", "waiting", "capped")] == [1, 2, 3, False]
    assert (found["delay_ms"]["p50"] // 100, found["response_ms"]["p99"]) == (403, 300)
    monkeypatch.setattr(usage, "CAP", 2)
    assert [api.get("endpoints/shop/stats")[name] for name in ("waiting", "capped")] == [2, True]
