from tests.support.engine import OK, reply
from tests.support.web.console import fill, listed, press, words
from webhooks_admin.access import api_keys
from webhooks_admin.db.models import Endpoint
from webhooks_admin.endpoints import lifecycle
from webhooks_admin.publishing.alerts import Alert


def test_an_alert_set_up_in_the_console_links_to_the_page_that_shows_the_trouble(engine, admin):
    form = press(admin.get("/alerts"), "Add alert endpoint")
    fill(form, url="http://127.0.0.1/pager", listed_types=["endpoint.disabled"])
    [pager] = engine.rows(Endpoint)
    assert (pager.tenant, listed(admin.get("/alerts"), "ep")) == ("_system", [pager.id])

    engine.add_endpoint()
    delivery_id = engine.publish()
    engine.run(lambda claim: reply(410) if claim.delivery_id == delivery_id else OK)

    [alert] = engine.alerts()
    assert alert["data"]["link"].startswith("http://localhost/endpoints/")
    assert "Disabled. The receiver answered 410 Gone" in words(admin.get(alert["data"]["link"]))
    assert words(press(admin.get("/alerts"), "Alerts sent"), "tbody").startswith("Succeeded endpoint.disabled")


def test_an_alert_set_up_through_the_api_has_a_host_but_does_not_replace_that_of_the_console(site, engine, admin):
    headers = {"Authorization": f"Bearer {site.do(api_keys.create_key, 'setup')[1]}", "Host": "internal:6543"}

    def through_the_api():
        admin.post_json("/api/v1/tenants/_system/endpoints", {"url": "http://127.0.0.1/pager"}, headers=headers)
        engine.do(lifecycle.disable, engine.add_endpoint())
        return engine.alerts()[-1]["data"]["link"]

    assert through_the_api().startswith("http://internal:6543/endpoints/")
    fill(press(admin.get("/alerts"), "Add alert endpoint"), url="http://127.0.0.1/pager")
    assert through_the_api().startswith("http://localhost/endpoints/")


def test_every_alert_is_explained_and_can_be_ticked(admin):
    page = admin.get("/alerts")
    boxes = press(page, "Add alert endpoint").html.select("[name=listed_types]")

    assert set(words(page, ".facts dt").split()) == {box["value"] for box in boxes} == set(Alert)
