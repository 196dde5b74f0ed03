from dataclasses import replace

from tests.support.engine import reply
from tests.support.web.console import Site
from webhooks_admin.incidents import retractions
from webhooks_admin.incidents.selector import Selector
from webhooks_admin.values.times import EPOCH


def test_a_portal_link_gets_neither_the_download_nor_a_reply_in_a_list_or_an_export(make_web_app):
    site = Site(make_web_app())
    site.engine.add_endpoint()
    message = site.publish("acme")
    site.engine.run(replace(reply(400), excerpt="Got mark5772"))
    customer, operator = site.customer(), site.operator()
    lists = ("/attempts", "/attempts.csv", "/deliveries", "/deliveries.csv")
    download = f"/messages/{message.id}/payload"

    def replies_seen(visitor, area=""):
        return ["mark5772" in visitor.get(area + path).text for path in lists]

    assert replies_seen(customer, "/portal") == [True] * 4
    site.store.clock.advance(1)
    site.do(retractions.retract, Selector("acme"), EPOCH)
    assert replies_seen(customer, "/portal") == [False] * 4
    assert replies_seen(operator) == [True] * 4
    assert "retracted" in customer.get("/portal" + download, status=409).text
    operator.get(download, status=200)
