import re
import signal

from tests.support.api import Api
from tests.support.waiting import wait_for


def alerts_about(api, tenant):
    """Their types, oldest first."""
    messages = reversed(api.every("/tenants/_system/messages"))
    alerts = [api.call("GET", f"/tenants/_system/messages/{message['id']}/payload") for message in messages]
    return [alert["type"] for alert in alerts if alert["data"]["tenant"] == tenant]


def test_the_demo_comes_alive_apart_from_the_users_data_and_leaves_nothing(install, tmp_path):
    scratch, users_database = tmp_path / "scratch", tmp_path / "real.db"
    scratch.mkdir()
    installation = install(database_url=f"sqlite:///{users_database}")
    demo = installation.spawn("webhooks-admin", "demo", "--listen", installation.listen, env={"TMPDIR": str(scratch)})
    demo.wait_for_log("Ctrl-C")
    assert list(scratch.iterdir())

    with Api(installation.url, re.search(r"whk_\w+", demo.log)[0]) as api:
        wait_for(lambda: api.deliveries("bookshop", status="succeeded"), "a success")
        wait_for(lambda: api.deliveries("coffee-roaster", error_code="http_status"), "the outage")
        opening = len(api.deliveries("bike-rental"))
        wait_for(lambda: len(api.deliveries("bike-rental")) > opening, "more traffic")
        wait_for(lambda: "endpoint.recovered" in alerts_about(api, "flower-shop"), "the healing", every=1)
        assert alerts_about(api, "flower-shop")[:2] == ["endpoint.failing", "endpoint.recovered"]
        held = api.deliveries("flower-shop")[-1]["id"]
        api.wait_for_status(held, "succeeded", "flower-shop")
        tenants = ("bookshop", "bike-rental", "flower-shop", "coffee-roaster")
        urls = [endpoint["url"] for tenant in tenants for endpoint in api.every(f"/tenants/{tenant}/endpoints")]
    receivers = {re.sub(r"^http://127\.0\.0\.1:\d+/", "", url) for url in urls}
    assert receivers == {"healthy", "flaky", "slow", "healing", "down"}

    demo.signal_family(signal.SIGINT)
    assert demo.wait() == 0
    assert (demo.family(), list(scratch.iterdir()), users_database.exists()) == ([], [], False)
    assert "Traceback" not in demo.log
