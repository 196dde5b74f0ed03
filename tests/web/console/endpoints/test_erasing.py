from tests.support.erasing import stage_of, step, step_until, traces
from tests.support.web.console import fill, marked, press, words
from webhooks_admin.db.models import AuditEntry, Erasure


def test_a_tenant_is_erased_by_typing_its_id_and_its_page_follows_to_the_end(site, admin, engine):
    site.furnish()
    question, other_tab = (press(admin.get("/endpoints?tenant=acme"), "Erase tenant") for _ in range(2))
    assert "'Acme' is not this tenant's id" in marked(fill(question, status=422, typed="Acme"))["typed"]
    assert engine.rows(Erasure) == []

    page = fill(question, typed=" acme ").follow()
    assert "It is being erased" in words(page)
    assert "No worker is running" in words(page)
    assert "Being erased" in words(admin.get("/tenants"), "tbody")
    assert "It is being erased" in words(fill(other_tab, typed="acme").follow())

    [erasure] = engine.rows(Erasure)
    step_until(site.store, erasure.id, "removing")
    step(site.store, erasure.id)
    assert "rows removed" in words(admin.get(page.request.url))
    step_until(site.store, erasure.id)
    page = admin.get(page.request.url)
    assert "It has been erased" in words(page)
    assert "admin" in words(press(page, "Audit log"), "tbody")

    # Resubmitting the form later does not erase a new tenant that has the same id.
    engine.add_endpoint()
    assert "Endpoints of acme" in words(fill(question, typed=" acme ").follow())
    assert engine.rows(Erasure) == []


def test_no_page_fails_at_any_step_of_an_erasure(site, admin, engine):
    things = site.furnish()
    paths = site.paths("console", things)
    names = "overview endpoints endpoint messages message deliveries delivery attempts redeliveries redelivery recovery"
    fill(admin.get("/tenants/erase?tenant=acme"), typed="acme")
    [erasure] = engine.rows(Erasure)

    # Each look at the message adds to the tenant's audit log, which must not keep the erasure from going on.
    for _ in range(60):
        step(site.store, erasure.id)
        for name in names.split():
            admin.get(paths[f"console.{name}"], status=(200, 404))
        if stage_of(site.store, erasure.id) == "confirming":
            break
    assert stage_of(site.store, erasure.id) == "confirming"
    step_until(site.store, erasure.id)
    assert [entry.action for entry in engine.rows(AuditEntry) if entry.tenant == "acme"] == ["tenant.erased"]


def test_an_operator_erases_a_payload_and_a_customer_is_not_offered_to(site, admin, engine):
    engine.add_endpoint()
    message = site.publish(payload=b'"a private matter"')
    assert "Erase" not in words(site.customer().get(f"/portal/messages/{message.id}"))

    page = press(press(admin.get(f"/messages/{message.id}"), "Erase payload"), "Erase payload")

    assert "has been erased" in words(page)
    assert (traces(site.store, "private"), engine.statuses()) == ({}, {"cancelled": 1})
