"""Walks every table after an erasure. A new one fails here until the tenant below uses it, or it is in `SHARED`."""

import re
from dataclasses import replace

import trustme

from tests.support.engine import fault, reply
from tests.support.erasing import erase, every_row, traces
from tests.support.network.certificates import identity
from tests.support.web.console import Site, fill, press
from webhooks_admin.access import api_keys
from webhooks_admin.db.models import BehindEndpoint, DailyUsage
from webhooks_admin.installation import workers
from webhooks_admin.mail import records
from webhooks_admin.mail.news import Change, Mail, News
from webhooks_admin.plans.editing import update_tenant

# They hold no row that is a tenant's, and are searched all the same.
SHARED = {
    "alembic_version",
    "erasures",
    "event_types",
    "installation",
    "login_failures",
    "operator_sessions",
    "operators",
    "schema_compatibility",
    "totals",
    "web_processes",
    "workers",
}
ID = re.compile(r"\b[a-z]{2,3}_[0-9a-f]{32}")


def use_everything(site, admin, key, tenant):
    """Whatever is typed or answered holds the tenant's id."""

    def call(method, path, body=None, key=key):
        url = f"/api/v1{path}" if path.startswith("/") else f"/api/v1/tenants/{tenant}/{path}"
        headers = {"Authorization": f"Bearer {key}", "Idempotency-Key": f"{tenant}-{next(numbers)}"}
        return getattr(admin, f"{method}_json")(url, body or {}, headers=headers).json

    engine, numbers, url = site.engine, iter(range(100)), f"https://{tenant}.example/{tenant}"
    own_key = site.do(api_keys.create_key, f"{tenant}-service", tenant)[1]
    plan = {"name": tenant, "contact_emails": [f"ops@{tenant}.example"], "publish_limit_per_minute": 100}
    call("put", f"/tenants/{tenant}", plan)
    fields = {
        "url": url,
        "uid": tenant,
        "description": tenant,
        "headers": {f"X-{tenant}": tenant},
        "tls": identity(trustme.CA(), tenant),
        "oauth": {"token_url": url, "client_id": tenant, "client_secret": tenant},
        "ordered": True,
        "filter": {"of": tenant},
        "template": f'{{"for": "{tenant}"}}',
    }
    endpoint = f"endpoints/{call('post', 'endpoints', fields, own_key)['id']}"
    call("patch", endpoint, {"url": f"{url}/moved"})
    call("post", f"{endpoint}/rotate-secret")
    message = {"event_type": "invoice.paid", "payload": {"of": tenant}, "ordering_key": tenant, "tags": [tenant]}
    call("post", "messages", {**message, "tags": [f"{tenant}-first"]})
    engine.run(replace(reply(200), excerpt=tenant))
    for answer in (fault("blocked"), reply(200), reply(500)):
        call("post", "messages", message)
        engine.run(replace(answer, excerpt=tenant))
    call("post", "/freezes", {"tenant": tenant, "tag": f"{tenant}-wrong", "reason": tenant})
    call("post", "/retractions", {"since": "1d", "tenant": tenant, "tag": f"{tenant}-first"})
    call("post", "messages", message)  # It waits behind the retry.
    call("post", f"{endpoint}/test")
    call("post", f"{endpoint}/replay", {"since": "1d"})
    call("post", "/recoveries", {"since": "1d", "tenant": tenant})
    call("post", "portal-links", {"user": tenant, "return_url": url}, own_key)
    engine.run(reply(500))

    site.do(update_tenant, tenant, name=tenant, contact_emails=[f"ops@{tenant}.example"])
    with site.store.write() as tx:
        told = News(endpoint.partition("/")[2], Change.FAILING, tx.now)
        records.claim(tx, mail := Mail(tenant, {f"ops@{tenant}.example": None}, [told]))
        records.record(tx, mail, {})

    # The console and the portal keep the answers to forms, and drafts.
    customer = site.customer(tenant)
    fill(customer.get("/portal/endpoints/new"), status=(200, 303), url=url)
    fill(admin.get(f"/endpoints/new?tenant={tenant}"), status=(200, 303), url=url)
    press(admin.get(f"/{endpoint}"), "Pause")
    fill(admin.get(f"/tenants/portal-link?tenant={tenant}"), status=200)
    unsent = admin.get(f"/{endpoint}/edit").forms["form"]
    site.stranger().post(f"/{endpoint}/edit", unsent.submit_fields(), status=303)
    call("post", f"{endpoint}/replay", {"since": "1d"})
    engine.queue.clear()  # so that it is still under way
    with site.store.write() as tx:
        workers.beat(tx, "killed", 0)
        tx.session.add(BehindEndpoint(endpoint_id=endpoint.removeprefix("endpoints/")))
        tx.session.add(DailyUsage(tenant=tenant, day=tx.now, messages=1, payload_bytes=1, attempts=1))


def test_no_table_holds_anything_of_an_erased_tenant_and_every_other_row_is_as_it_was(make_web_app, clock):
    site = Site(make_web_app())
    admin, key = site.operator(), site.do(api_keys.create_key, "producer")[1]
    use_everything(site, admin, key, "staying")
    before = every_row(site.store)
    use_everything(site, admin, key, "leaving")
    filled = every_row(site.store)
    assert {table for table in filled if len(filled[table]) == len(before[table])} == SHARED
    ids = set(ID.findall(str(filled))) - set(ID.findall(str(before)))
    clock.advance(minutes=1)

    erase(site.store, "leaving")

    after = every_row(site.store)
    [(table, [entry])] = traces(site.store, "leaving", *ids).items()
    assert (table, entry.count("leaving"), "tenant.erased" in entry) == ("audit_entries", 1, True)
    after[table].remove(entry)
    # This finds what is encrypted, too. The installation's own totals name nobody, and do not go back.
    for table in after.keys() - {"workers"}:
        kept, earlier = ({row for row in rows[table] if not row.startswith("* | ")} for rows in (after, before))
        assert kept == earlier, table
