import pytest

from tests.support.engine import fault
from webhooks_admin.db.models import Recovery

SINCE = {"since": "1d"}
NOTHING = {"endpoints": 0, "enabled": 0, "skipped_endpoints": 0, "retried": 0, "queued": 0, "skipped_pruned": 0}


@pytest.fixture
def outage(engine):
    """acme is disabled and has missed five; globex has a retry waiting."""
    engine.add_endpoints(["acme", "globex"])
    engine.fail_many(5)
    engine.publish("globex")
    engine.run(fault("timeout"))


def test_a_dry_run_has_just_the_counts_that_the_recovery_then_ends_with(api, engine, outage):
    counts = {**NOTHING, "endpoints": 2, "enabled": 1, "retried": 1, "queued": 5}
    assert api.post("/recoveries", {**SINCE, "dry_run": True}) == counts
    assert engine.run() == []

    started = api.post("/recoveries", SINCE, 202)
    engine.run()

    assert started.items() > {**NOTHING, "status": "running"}.items()
    assert api.get(f"/recoveries/{started['id']}") == {**started, **counts, "status": "finished", "arrived": 6}
    assert engine.statuses() == {"succeeded": 6}


def test_it_is_narrowed_by_tenant_or_by_error_code(api, outage):
    for narrowing in ({"tenant": "globex"}, {"error_codes": ["TIMEOUT", "tls"]}):
        assert api.post("/recoveries", {**SINCE, **narrowing, "dry_run": True}) == {
            **NOTHING,
            "endpoints": 1,
            "retried": 1,
        }


def test_a_cancelled_one_sends_nothing_however_often_it_is_cancelled(api, engine, outage):
    path = f"/recoveries/{api.post('/recoveries', SINCE, 202)['id']}"
    assert api.post(f"{path}/cancel")["status"] == "stopped"
    assert engine.run() == []
    assert api.post(f"{path}/cancel") == api.get(path)


def test_a_tenants_key_recovers_that_tenant_alone_and_sees_no_other_recovery(api, engine, outage):
    globex = api.with_key("globex")
    refusals = [globex.post("/recoveries", {**SINCE, "tenant": name}, 404) for name in ("acme", "nobody")]
    assert refusals[0]["detail"] == refusals[1]["detail"].replace("nobody", "acme")

    own = globex.post("/recoveries", SINCE, 202)["id"]

    assert {claim.target.tenant for claim in engine.run()} == {"globex"}
    assert globex.get(f"/recoveries/{own}")["endpoints"] == 1
    for asked in (SINCE, {**SINCE, "tenant": "acme"}):
        path = f"/recoveries/{api.post('/recoveries', asked, 202)['id']}"
        globex.get(path, 404)
        globex.post(f"{path}/cancel", status=404)
        assert api.get(path)["status"] == "running"


@pytest.mark.parametrize("backend", ["sqlite"])
def test_bad_input_is_refused_by_its_field_and_starts_nothing(api, engine, outage):
    for body, field in [
        ({}, "since"),
        ({"since": "2999-01-01"}, "since"),
        ({"since": "1h", "until": "2h"}, "until"),
        ({"since": "2026-11-01", "until": "2026-11-01"}, "until"),
        ({**SINCE, "tenant": "acne"}, "tenant"),
        ({**SINCE, "tenant": ""}, "tenant"),
        ({**SINCE, "error_codes": ["503"]}, "error_codes"),
    ]:
        assert api.post("/recoveries", body, 422)["field"] == field
    assert engine.rows(Recovery) == []
