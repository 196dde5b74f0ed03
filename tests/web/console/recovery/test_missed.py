"""Tests the way from the overview's "Missed, and not resent" to all its endpoints, and to resending them all."""

from tests.support.engine import OK, ids
from tests.support.web.console import listed, on_both_databases, press, words


@on_both_databases
def test_every_endpoint_with_misses_is_listed_and_all_are_redelivered_at_once(site, engine, clock):
    endpoint_ids = engine.add_endpoints(["acme"] * 52)
    missed = engine.fail_many(1)
    clock.advance(days=3)
    admin = site.operator()
    overview = admin.get("/")
    assert "These are 8 of 52 endpoints." in words(overview, "#not-resent")

    first = press(overview, "See all")
    assert listed(first, "ep") + listed(press(first, "Next"), "ep") == sorted(endpoint_ids)
    assert "Redeliver" not in words(site.operator("viewer", read_only=True).get("/missed"))
    assert "No more endpoints" in words(admin.get("/missed", {"cursor": max(endpoint_ids)}))
    for cursor in ("ep_nonsense", "\x00"):
        admin.get("/missed", {"cursor": cursor}, status=422)

    assert press(first, "Redeliver all").request.url == press(overview, "Redeliver all").request.url
    press(press(overview, "Redeliver all"), "Recover 52 endpoints")
    assert sorted(ids(engine.run(OK))) == sorted(missed)
    assert "Nothing waits to be resent" in words(admin.get("/missed"))
