from webhooks_admin.values.times import parse_instant


def test_the_log_is_filtered_and_paged_and_holds_only_origins(api, clock):
    endpoint_id = api.add_endpoint(url="http://127.0.0.1/private-path")["id"]
    clock.advance(hours=2)
    api.get(f"endpoints/{endpoint_id}/secret")

    [entry] = api.get("/audit?action=secret.revealed")["data"]

    assert (entry.pop("id")[:4], entry.pop("key_id")[:4]) == ("aud_", "key_")
    assert abs(parse_instant(entry.pop("at"), "at", clock.now) - clock.now).total_seconds() < 1
    assert entry == {
        "who": "billing",
        "channel": "api",
        "action": "secret.revealed",
        "tenant": "acme",
        "subject": endpoint_id,
        "detail": "",
        "link_user": None,
    }
    assert api.ids("/audit", "action") == ["secret.revealed", "endpoint.created", "api_key.created"]
    assert api.ids("/audit?tenant=acme&until=1h", "action") == ["endpoint.created"]
    assert api.ids("/audit?since=1h", "action") == ["secret.revealed"]
    assert api.ids("/audit?action=%25") == api.ids("/audit?tenant=globex") == []
    assert "private-path" not in str(api.get("/audit"))


def test_a_bad_filter_is_refused_by_name(api):
    for query in ("tenant=a%20b", "since=soon", "action=%00", "cursor=%25", "until=2d&since=1d"):
        assert query.partition("=")[0] in api.get(f"/audit?{query}", 422)["detail"]
