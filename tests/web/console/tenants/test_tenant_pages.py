from tests.support.web.console import fill, marked, on_both_databases, press, stats, words
from webhooks_admin.plans.editing import update_tenant
from webhooks_admin.retention import tenant_erasure

PAGE, FORM = "/tenant?tenant=acme", "/tenants/edit?tenant=acme"


@on_both_databases
def test_the_form_sets_a_plan_that_the_page_shows_and_blank_fields_clear_it(site, admin):
    site.engine.add_endpoint("acme")
    page = press(admin.get("/tenants"), "acme")
    defaults = {"Publish limit": "None", "Rate limit": "None", "Endpoints": "1", "Payload retention": "30 d"}
    assert stats(page).items() >= defaults.items()
    assert words(page, "#limits").count("(the default)") == 4

    typed = {"publish_limit_per_minute": "1,200", "rate_limit_per_minute": "10", "max_endpoints": "3"}
    typed |= {"name": " Acme ", "contact_emails": "a@acme.example; b@ACME.example", "payload_retention": "45 days"}
    page = fill(press(page, "Edit"), **typed).follow()

    assert words(page, "h1") == "Acme"
    assert "a@acme.example, b@acme.example" in words(page)
    assert words(page, "#limits") == (
        "Publish limit 1,200 messages a minute Rate limit 10 attempts a minute for each endpoint "
        "Endpoints 1 of at most 3 Payload retention 45 d from the time of publishing"
    )
    form = admin.get(FORM)
    assert form.forms["form"]["payload_retention"].value == "45d"
    page = fill(form, **dict.fromkeys(typed.keys() - {"payload_retention"}, "")).follow()
    assert (words(page, "h1"), words(page, "#limits").count("(the default)")) == ("acme", 3)


def test_every_wrong_field_is_marked_at_once(site, admin):
    site.engine.add_endpoint("acme")
    typed = {"name": "A\tB", "contact_emails": "Ops <ops@acme.example>", "max_endpoints": "0", "payload_retention": "7"}
    errors = marked(fill(admin.get(FORM), status=422, **typed))
    assert errors.keys() == typed.keys()
    assert "Write 7d for days" in errors["payload_retention"]
    too_long = marked(fill(admin.get(FORM), status=422, payload_retention="91d"))
    assert "can be 90d at most" in too_long["payload_retention"]


def test_a_form_from_a_second_tab_does_not_undo_the_first(site, admin):
    site.engine.add_endpoint("acme")
    first, second = admin.get(FORM), admin.get(FORM)
    fill(first, max_endpoints="3")
    page = fill(fill(second, status=409, name="Acme")).follow()
    assert (words(page, "h1"), "of at most 3 " in words(page, "#limits")) == ("Acme", True)


def test_a_customer_sees_their_own_limits_and_no_way_to_change_them(site):
    site.do(update_tenant, "acme", publish_limit_per_minute=600, contact_emails=["ops@acme.example"])
    site.do(update_tenant, "globex", publish_limit_per_minute=7)
    customer = site.customer("acme")
    for page in (press(customer.get("/portal/endpoints"), "Plan"), customer.get("/portal/tenant?tenant=globex")):
        assert stats(page)["Publish limit"] == "600"
        assert not page.html.select("a[href*='/tenants']")
        assert "default" not in words(page, "#limits")


def test_a_tenant_that_is_unknown_reserved_or_being_erased_has_no_form(site, admin):
    admin.get(PAGE, status=404)
    admin.get(FORM, status=404)
    assert admin.get("/tenant?tenant=_system", status=303).location.endswith("/alerts")
    admin.get("/tenants/edit?tenant=_system", status=422)

    site.engine.add_endpoint("acme")
    form = admin.get(FORM)
    site.do(tenant_erasure.start, "acme")
    assert "It is being erased" in words(admin.get(PAGE))
    assert "is being erased" in words(fill(form, status=409, name="Acme"))


def test_a_shorter_retention_is_saved_only_after_the_form_has_said_what_will_go(site, admin, clock):
    for _ in range(3):
        site.publish()
        clock.advance(minutes=50)

    asked = fill(admin.get(FORM), status=409, name="Acme", payload_retention="2h")
    assert words(asked, ".banner h2") == "1 payload will be removed"
    asked = fill(asked, status=409, payload_retention="1h")
    assert words(asked, ".banner h2") == "2 payloads will be removed"
    assert stats(admin.get(PAGE))["Payload retention"] == "30 d"

    for _ in range(2):
        page = press(asked, "Shorten retention and save")
        assert (words(page, "h1"), stats(page)["Payload retention"]) == ("Acme", "1 h")
    fill(admin.get(FORM), payload_retention="60d")
    assert "older than 30 d" in words(fill(admin.get(FORM), status=409, payload_retention=""))


def test_in_the_portal_a_rate_limit_can_be_raised_up_to_the_plans(site):
    site.do(update_tenant, "acme", rate_limit_per_minute=100, max_endpoints=1)
    customer, url = site.customer("acme"), "http://127.0.0.1/hook"
    form = customer.get("/portal/endpoints/new")
    assert "as many as the plan allows, which is 100." in words(form)
    refused = fill(form, status=422, url=url, rate_limit_per_minute="101")
    assert "must be from 1 to 100" in marked(refused)["rate_limit_per_minute"]

    page = fill(refused, rate_limit_per_minute="5").follow()
    page = fill(press(page, "Edit"), rate_limit_per_minute="").follow()
    assert "100 a minute (from the plan)" in words(page)
    assert "as its plan allows, which is 1;" in words(fill(customer.get("/portal/endpoints/new"), status=422, url=url))


def test_the_page_offers_what_can_be_done_to_the_whole_tenant(site, admin):
    site.engine.add_endpoint("acme")
    site.customer("acme")
    page = admin.get(PAGE)
    for action in ("Redeliver failed since…", "Portal link", "What it did", "Erase tenant"):
        assert press(page, action).request.GET["tenant"] == "acme"
    assert "Edit" not in words(site.operator("viewer", read_only=True).get(PAGE), ".head")
