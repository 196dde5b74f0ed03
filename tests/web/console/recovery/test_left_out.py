"""A recovery starts at the oldest missed delivery, and a narrower range says what it leaves out."""

import pytest

from tests.support.engine import OK, ids
from tests.support.web.console import on_both_databases, press, stats, words
from webhooks_admin.endpoints import dismissal, lifecycle
from webhooks_admin.installation import workers

pytestmark = on_both_databases


@pytest.fixture
def missed(site, engine, clock):
    """Two enabled endpoints missed deliveries 26 hours ago, and one of them another just now."""
    engine.add_endpoints(["acme", "globex"])
    earlier = [*engine.fail_many(2, "acme"), *engine.fail_many(1, "globex")]
    clock.advance(hours=26)
    site.do(workers.beat, "a worker", 0)
    return [*earlier, *engine.fail_many(1, "acme")]


def test_the_overviews_button_starts_at_the_oldest_listed_miss(site, engine, missed):
    admin = site.operator()
    preview = press(admin.get("/"), "Redeliver failed since…")
    assert (words(preview, "#selection [aria-current]"), words(preview, "#left-out")) == ("Oldest missed delivery", "")

    path = press(preview, "Recover 2 endpoints").request.path

    assert sorted(ids(engine.run(OK))) == sorted(missed)
    assert words(admin.get(path), ".banner h2") == "Everything has been resent"


def test_the_overviews_button_also_reaches_back_before_correlated_failures(site, engine, missed):
    tenants = [f"tenant-{number}" for number in range(5)]
    engine.add_endpoints(tenants)
    in_the_outage = [one for tenant in tenants for one in engine.fail_many(1, tenant)]
    overview = site.operator().get("/")
    assert "leaves out 3 missed" in words(overview.goto(overview.html.select_one(".banner .button")["href"]))

    press(press(overview, "Redeliver failed since…"), "Recover 7 endpoints")

    assert sorted(ids(engine.run(OK))) == sorted(missed + in_the_outage)


def test_a_narrower_range_says_what_it_leaves_out_before_and_afterwards(site, engine, missed):
    admin = site.operator()
    preview = admin.get("/recoveries/new?since=24h")
    assert "leaves out 3 missed deliveries, the oldest from" in words(preview, "#left-out")
    assert stats(press(preview, "Include all"))["To be queued"] == "4"

    path = press(preview, "Recover 1 endpoint").request.path
    engine.run(OK)

    assert "Not everything has been resent This period leaves out 3 missed" in words(admin.get(path), ".banner")
    press(press(admin.get(path), "Preview the rest"), "Recover 2 endpoints")
    assert sorted(ids(engine.run(OK))) == sorted(missed[:3])
    assert words(admin.get(path), ".banner h2") == "Everything has been resent"


def test_a_range_that_ends_early_or_covers_one_tenant_or_endpoint_counts_its_own(site, engine, missed):
    admin, endpoint_id = site.operator(), engine.delivery(missed[0]).endpoint_id
    for path, expected in [
        ("/recoveries/new?since=2d&until=1h", "1 missed delivery, created after its end"),
        ("/recoveries/new?since=24h&tenant=globex", "1 missed delivery, the oldest"),
        (f"/endpoints/{endpoint_id}/redeliver?since=24h", "2 missed deliveries, the oldest"),
    ]:
        assert f"leaves out {expected}" in words(admin.get(path), "#left-out")


def test_what_was_dismissed_or_is_left_alone_does_not_move_the_start(site, engine, missed):
    site.do(dismissal.dismiss, engine.delivery(missed[0]).endpoint_id)
    engine.do(lifecycle.disable, engine.delivery(missed[2]).endpoint_id)
    preview = site.operator().get("/recoveries/new")
    assert (words(preview, "#selection [aria-current]"), words(preview, "#left-out")) == ("Last 24 hours", "")
