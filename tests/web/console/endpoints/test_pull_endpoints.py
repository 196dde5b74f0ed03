"""Pull endpoints in the console and the portal."""

import pytest

from tests.support.pulling import PullingEngine
from tests.support.web.console import fill, listed, press, stats, words
from webhooks_admin.access import pull_tokens
from webhooks_admin.db.models import Endpoint
from webhooks_admin.recovery import bulk_redelivery
from webhooks_admin.reports import attention
from webhooks_admin.values.times import EPOCH


@pytest.fixture
def engine(site):
    return PullingEngine(site.store)


@pytest.mark.parametrize("in_portal", [False, True])
def test_one_is_added_edited_and_given_a_new_token(site, engine, in_portal):
    visitor = site.customer() if in_portal else site.operator()
    area = "/portal" if in_portal else ""
    form = press(visitor.get(f"{area}/endpoints/new?tenant=acme"), "add a pull endpoint")
    assert not {"url", "timeout", "tls_ca", "oauth_token_url"} & form.forms["form"].fields.keys()
    assert "9421" not in words(form, "select")

    shown, again = fill(form, status=200), fill(form, status=200)

    [endpoint], token = engine.rows(Endpoint), words(shown, "#value")
    assert (pull_tokens.authenticate(site.store, token).endpoint_id, words(again, "#value")) == (endpoint.id, token)
    page = press(shown, "Go to the endpoint")
    assert (stats(page)["Last pulled"], token in page.text) == ("Never", False)
    assert "Bearer $PULL_TOKEN" in words(page, "[open] #pull-command")

    fill(press(page, "Edit"), description="My laptop", rate_limit_per_minute="600")
    assert (engine.endpoint(endpoint.id).description, engine.endpoint(endpoint.id).kind) == ("My laptop", "pull")

    new = words(press(press(page, "New pull token"), "Make token"), "#value")
    assert pull_tokens.authenticate(site.store, token) is None
    pull_tokens.note_pull(site.store, pull_tokens.authenticate(site.store, new))
    engine.publish_many(3)
    engine.report(endpoint.id, engine.pull(endpoint.id, limit=1))
    page = visitor.get(page.request.url)
    assert (stats(page)["Last pulled"], stats(page)["Waiting"], words(page, "details[open]")) == ("just now", "2", "")


def test_every_page_that_names_an_endpoint_can_name_one_without_a_url(site, engine, admin):
    endpoint_id = engine.add_endpoint(uid="laptop")
    refused, lapsed, expired = engine.publish_many(3)
    engine.report(endpoint_id, engine.pull(endpoint_id, limit=1), 404, "no such order")
    engine.pull(endpoint_id, limit=1)
    engine.clock.advance(61)
    engine.sweep()
    customer = site.customer()
    explained = [words(customer.get(f"/portal/deliveries/{each}")) for each in (refused, lapsed)]
    assert ("The consumer reported 404" in explained[0], "URL" in explained[0]) == (True, False)
    assert "before the lease ran out" in explained[1]
    assert "no worker" not in words(admin.get(f"/deliveries/{expired}"))

    engine.clock.advance(days=8)
    engine.sweep()
    run = engine.do(bulk_redelivery.start, endpoint_id, bulk_redelivery.Selection(EPOCH))
    admin, viewer, own = site.operator("late"), site.operator("viewer", read_only=True), f"/endpoints/{endpoint_id}"
    lists = ["/", "/endpoints", "/deliveries", "/attempts", f"/deliveries/{lapsed}", f"/redeliveries/{run.id}", own]
    for path in lists:
        assert "Pull endpoint laptop" in words(viewer.get(path)), path
    for action in ("secret", "rotate-secret", "disable", "delete", "redeliver", "replay"):
        assert "Pull endpoint laptop" in words(admin.get(f"{own}/{action}")), action
    assert "The consumer can pull" in words(admin.get(f"{own}/test"))
    assert "It did not arrive: Not pulled in time" in words(admin.get(f"/deliveries/{expired}"))
    assert [len(viewer.get(f"/{name}.csv").text.splitlines()) for name in ("deliveries", "attempts")] == [4, 3]
    for text in ("pull", "Pull endpoint laptop"):
        assert listed(admin.get("/endpoints", {"q": text}), "ep") == [endpoint_id]


def test_failing_consumers_do_not_suggest_a_fault_on_the_sending_side(site, engine):
    for tenant in "abcdef":
        endpoint_id = engine.add_endpoint(tenant)
        engine.publish(tenant)
        engine.report(endpoint_id, engine.pull(endpoint_id), 500)
    with site.store.read() as tx:
        assert attention.latest_failure_group(tx) is None
