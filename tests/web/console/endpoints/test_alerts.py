from tests.support.console import fill, listed, press, words
from tests.support.engine import OK, reply
from webhooks_admin.storage.models import Endpoint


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
