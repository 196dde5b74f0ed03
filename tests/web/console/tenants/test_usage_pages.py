import csv
import io

from tests.support.web.console import on_both_databases, press, stats, words
from webhooks_admin.db.models import Tenant
from webhooks_admin.web.console.tenants import usage


def rows(answer):
    assert answer.content_type == "text/csv"
    return list(csv.reader(io.StringIO(answer.body.decode("utf-8-sig"))))


@on_both_databases
def test_the_export_has_every_tenant_and_a_customer_s_has_only_their_own(site, engine, admin, monkeypatch):
    monkeypatch.setattr(usage, "CHUNK", 1)
    engine.add_endpoint(), engine.publish_many(2), engine.publish_many(1, "globex"), engine.run()
    with site.store.write() as tx:
        tx.session.get(Tenant, "acme").name = "=Acme"
    header, acme = (
        ["tenant", "name", "day", "messages", "payload_bytes", "attempts"],
        ["acme", "'=Acme", "2026-11-07", "2", "22", "2"],
    )
    assert rows(admin.get("/usage.csv")) == [header, ["globex", "", "2026-11-07", "1", "11", "0"], acme]
    assert rows(admin.get("/usage.csv?tenant=acme&since=2026-11-07&until=2026-11-07")) == [header, acme]
    assert rows(site.customer().get("/portal/usage.csv?tenant=globex")) == [header, acme]


def test_the_list_of_tenants_exports_this_month_and_the_last(site, engine, clock):
    clock.advance(days=20)
    for _ in range(3):
        engine.publish_many(1)
        clock.advance(days=20)
    page = site.operator(read_only=True).get("/tenants")
    days = {
        label: [row[2] for row in rows(press(page, label))[1:]] for label in ("This month", "Last month", "Every day")
    }
    assert days == {
        "This month": ["2027-01-06"],
        "Last month": ["2026-12-17"],
        "Every day": ["2027-01-06", "2026-12-17", "2026-11-27"],
    }


def test_a_spreadsheet_reads_every_tenant_id_as_it_is(engine, admin):
    changed = ["-a1", "-1", "007", "1e5", "1.10", "2026-11", "12:30", "mar-1", "TRUE", "123456789012345678"]
    kept = ["acme", "42", "0", "marketing", "7-eleven", "e5", "org_1"]
    for tenant in changed + kept:
        engine.publish_many(1, tenant)
    assert {row[0] for row in rows(admin.get("/usage.csv"))[1:]} == {*kept, *(f"'{tenant}" for tenant in changed)}


def test_a_bad_range_is_refused_before_the_download_begins(admin):
    assert "is not a time" in admin.get("/usage.csv?since=soon", status=422).text
    assert "before it starts" in admin.get("/usage.csv?since=1d&until=2d", status=422).text


def test_an_endpoint_s_page_shows_the_delay_beside_the_response_time(site, engine, admin):
    path = f"/endpoints/{engine.add_endpoint()}"
    assert [stats(admin.get(path))[name] for name in ("Response time", "Delay to success")] == ["–", "–"]
    engine.publish()
    engine.clock.advance(minutes=200)
    engine.finish(engine.claim(), duration_ms=120)
    for page in (admin.get(path), site.customer().get(f"/portal{path}")):
        assert [stats(page)[name] for name in ("Response time", "Delay to success")] == ["120 ms", "3 h 20 min"]
        assert "latency" not in page.text.lower()


@on_both_databases
def test_the_tenant_s_page_and_the_portal_chart_the_days_and_add_up_the_months(site, engine, clock):
    engine.add_endpoint(), engine.publish_many(5, "globex")
    engine.publish_many(3, payload=b"1" * 1000), engine.run()
    clock.advance(days=25)
    engine.publish_many(1, payload=b"1")
    for page in (site.operator().get("/tenant?tenant=acme"), site.customer().get("/portal/tenant")):
        assert words(page, "#usage tbody") == "December 2026, so far 1 1 byte 0 November 2026 3 3.0 kB 3"
        bars = [bar.text for bar in page.html.select("#usage svg title")]
        assert (len(bars), bars[4]) == (30, "Nov 07: 3 messages, 3.0 kB, 3 attempts")
        heights = [bar["height"] for bar in press(page, "Payload size").html.select("#usage rect.good")]
        assert (heights[3], heights[4], heights[-1]) == ("0.00%", "100.00%", "1.50%")
        assert [row[0] for row in rows(press(page, "Export CSV"))[1:]] == ["acme", "acme"]
