from tests.support.web.console import fill, marked, on_both_databases, press, words
from webhooks_admin.access import api_keys, audit
from webhooks_admin.db.store import Actor


def entries(page):
    return [" ".join(row.get_text(" ").split()) for row in page.html.select("tbody tr")]


@on_both_databases
def test_the_log_tells_who_did_what_from_where_and_holds_no_secret(site, engine, admin):
    path, customer = f"/endpoints/{engine.add_endpoint()}", site.customer()
    bearer = {"Authorization": f"Bearer {site.do(api_keys.create_key, 'billing')[1]}"}
    secret = words(press(admin.get(path), "Reveal secret"), "#value")
    fill(customer.get(f"/portal{path}/edit"), headers="X-Token: header-value")
    admin.post(f"/api/v1/tenants/acme{path}/pause", headers=bearer)

    page = admin.get("/audit")

    expected = [
        ("Endpoint paused", "billing (api)"),
        ("Endpoint updated headers", "Customer (portal"),
        ("Secret revealed", "admin (console)"),
    ]
    for entry, (what, who) in zip(entries(page), expected, strict=False):
        assert entry.startswith(what)
        assert who in entry
    assert len(entries(page)) > len(expected)
    assert [value for value in (secret, "header-value", customer.token) if value in page] == []
    assert "Secret revealed admin (console)" in words(admin.get(path), ".rows")


@on_both_databases
def test_the_log_is_filtered_by_tenant_or_endpoint_and_paged(site, engine, admin):
    quiet = engine.add_endpoint("globex")
    with site.store.write() as tx:
        for _ in range(51):
            audit.record(tx, "portal_link.created", tenant="acme")

    first = fill(admin.get("/audit"), "filters", 200, tenant=" acme ")

    assert [len(entries(first)), len(entries(press(first, "Older")))] == [50, 1]
    assert len(entries(admin.get("/audit", {"endpoint_id": quiet}))) == 1


@on_both_databases
def test_the_log_tells_two_keys_of_one_name_apart_and_is_filtered_by_who_action_and_time(site, engine, admin, clock):
    path, keys = f"/endpoints/{engine.add_endpoint()}", [site.do(api_keys.create_key, "billing") for _ in range(2)]
    for (_, token), action in zip(keys, ("pause", "resume"), strict=True):
        clock.advance(hours=1)
        admin.post(f"/api/v1/tenants/acme{path}/{action}", headers={"Authorization": f"Bearer {token}"})
    clock.advance(hours=1)
    press(admin.get(path), "Reveal secret")
    first, second = (f"{key.id[:11]}…{key.id[-6:]}" for key, _ in keys)

    def found(**query):
        return [entry.split()[1] for entry in entries(admin.get("/audit", query))]

    resumed, paused = entries(admin.get("/audit", {"who": "BILLING"}))
    assert (first in paused, second in resumed) == (True, True)
    assert found(who=first) == found(who=keys[0][0].id) == ["paused"]
    assert entries(press(admin.get("/keys"), second)) == [resumed]
    assert (
        found(action="Secret  Revealed")
        == found(action="secret.revealed")
        == found(who="admin", since="30m")
        == ["revealed"]
    )
    assert found(since="150m", until="30m") == ["resumed", "paused"]
    assert found(who="%") == []


@on_both_databases
def test_showing_only_theirs_leaves_out_everybody_with_a_similar_or_the_same_name(site, admin):
    actors = [
        (audit.OperatorActor("console", "ada", "op_1"), "acme"),
        (audit.OperatorActor("console", "ada2", "op_2"), "acme"),
        (audit.OperatorActor("console", "Ada", "op_3"), "acme"),
        (Actor("cli", "ada"), "acme"),
        (audit.KeyActor("api", "ada", "key_1"), "acme"),
        (audit.KeyActor("api", "ada", "key_12"), "acme"),
        (audit.LinkActor("portal", "lnk_1", "ada"), "acme"),
        (audit.LinkActor("portal", "lnk_2", "ada"), "globex"),
    ]
    for number, (actor, tenant) in enumerate(actors):
        site.do(audit.record, "secret.revealed", f"entry-{number}", tenant=tenant, actor=actor)
    everybody = admin.get("/audit", {"who": "ada"})

    theirs = [entries(admin.get(link["href"])) for link in everybody.html.select("[title='Show only theirs']")]

    assert theirs == [[entry] for entry in entries(everybody)]
    assert len(theirs) == len(actors)


def test_a_bad_filter_is_marked_and_kept(admin):
    for field in ("tenant", "endpoint_id"):
        page = admin.get("/audit", {field: "a b"}, status=422)

        assert list(marked(page)) == [field]
        assert page.forms["filters"][field].value == "a b"
