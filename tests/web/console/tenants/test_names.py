"""A tenant's name is shown and searchable wherever its id is."""

import pytest

from tests.support.engine import database_work
from tests.support.web.console import listed, marked, on_both_databases, words
from webhooks_admin.plans.editing import update_tenant

NAME = "<i>Müller</i> & Söhne"


def test_the_name_stands_beside_the_id_as_text(site, admin):
    things = site.furnish()
    site.do(update_tenant, "acme", name=NAME)
    lists = ["/", "/endpoints", "/messages", "/deliveries", "/attempts", "/redeliveries", "/audit", "/search?q=acme"]
    details = [f"/{kind}/{getattr(things, kind)}" for kind in ("endpoints", "messages", "deliveries", "recoveries")]
    pages = [admin.get(path) for path in (*lists, *details, "/tenants/portal-links?tenant=acme")]
    for page in pages:
        assert f"{NAME} (acme)" in words(page, "main > :not(#freezes)"), page.request.url
        assert "<i>Müller" not in page.text
    assert words(site.customer().get("/portal/endpoints"), ".who strong") == NAME
    for path in ("/tenants", "/tenant?tenant=acme", "/tenants/erase?tenant=acme"):
        assert NAME in words(admin.get(path))


@on_both_databases
def test_a_part_of_the_name_finds_the_tenant_and_the_whole_name_filters_a_list(site, admin):
    endpoint_id, _ = site.engine.add_endpoints(["acme", "globex"])
    message, _ = site.publish("acme"), site.publish("globex")
    site.do(update_tenant, "acme", name="Müller & Söhne")
    site.do(update_tenant, "initech", name="Globex")

    for path in ("/tenants", "/search"):
        assert words(admin.get(path, {"q": "SÖHNE"}), "tbody .fill") == "Müller & Söhne acme"
    assert listed(admin.get("/endpoints", {"tenant": " müller & söhne"}), "ep") == [endpoint_id]
    assert listed(admin.get("/messages", {"tenant": "Müller & Söhne"}), "msg") == [message.id]
    assert listed(admin.get("/messages?tenant=globex"), "msg")  # An id wins over another tenant's name.
    assert "nor the whole name" in marked(admin.get("/messages", {"tenant": "Müller"}, status=422))["tenant"]

    site.do(update_tenant, "globex", name="Müller & Söhne")
    assert "acme or globex" in marked(admin.get("/audit", {"tenant": "Müller & Söhne"}, status=422))["tenant"]


@pytest.mark.parametrize("path", ["/endpoints", "/messages", "/deliveries", "/audit"])
def test_a_page_reads_all_its_names_in_one_query(site, admin, path):
    def queries_with(tenants):
        site.engine.add_endpoints(tenants)
        for tenant in tenants:
            site.publish(tenant)
        with database_work() as statements:
            admin.get(path)
        return len(statements)

    assert queries_with(["a"]) == queries_with(["b", "c", "d"])
