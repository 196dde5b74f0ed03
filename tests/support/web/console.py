"""Runs the console and the portal in the test's process, and provides operators and customers who visit them."""

import re
from functools import cache
from types import SimpleNamespace

import pytest
from argon2 import PasswordHasher
from jinja2 import BytecodeCache
from pyramid_jinja2 import IJinja2Environment
from sqlalchemy import select
from webtest import TestApp

from tests.support.engine import Engine, reply
from tests.support.event_types import save_event_type
from tests.support.publishing import publish_message
from webhooks_admin.access import api_keys, operators, portal_links
from webhooks_admin.access.audit import OperatorActor
from webhooks_admin.db.jobs import Kind
from webhooks_admin.db.models import Endpoint
from webhooks_admin.incidents import freezes, retractions
from webhooks_admin.incidents.selector import Selector
from webhooks_admin.publishing import publisher
from webhooks_admin.recovery import bulk_redelivery, recoveries
from webhooks_admin.recovery.scope import Scope
from webhooks_admin.settings.admission import Role
from webhooks_admin.values.times import EPOCH, MILLISECOND

PASSWORD = "a long password"
PUBLIC_ROUTES = {"login", "portal_enter"}

on_both_databases = pytest.mark.parametrize("backend", ["sqlite", "postgresql"])


@cache
def cheap_hash():
    """Return a hash of `PASSWORD` with the lowest Argon2 cost, so that logging in is fast."""
    return PasswordHasher(time_cost=1, memory_cost=8, parallelism=1).hash(PASSWORD)


def words(page, selector="main"):
    """Return the text of the elements that match `selector`, with whitespace collapsed."""
    return " ".join(" ".join(element.get_text(" ") for element in page.html.select(selector)).split())


def stats(page):
    return {stat.dt.text: stat.dd.text.strip() for stat in page.html.select(".stat")}


def marked(page):
    """Return the error message of each field that is marked as invalid, keyed by field name."""
    fields = page.html.select("[aria-invalid=true]")
    return {field["name"]: words(page, "#" + field["aria-describedby"].split()[0]) for field in fields}


def listed(page, prefix):
    """Return the ids with this prefix that the table's rows link to, in order."""
    links = " ".join(link["href"] for link in page.html.select("tbody a"))
    return list(dict.fromkeys(re.findall(rf"{prefix}_[0-9a-f]{{32}}", links)))


def fill(page, form="form", status=303, **values):
    """Type into the page's form and submit it."""
    chosen = page.forms[form]
    for name, value in values.items():
        chosen[name] = value
    return chosen.submit(status=status)


def twice(password):
    return {"password": password, "password_again": password}


def press(page, label, status=200):
    """Use the first button or link with this label, and follow where it leads."""
    controls = [found for found in page.html.select("a[href], button") if found.text.strip() == label]
    assert controls, f"No {label!r} in: {words(page)}"
    if controls[0].name == "a":
        return page.goto(controls[0]["href"], status=status)
    assert not controls[0].has_attr("disabled")
    form = page.forms[page.html.find_all("form").index(controls[0].find_parent("form"))]
    answer = form.submit(status=(303, status))
    return answer.follow(status=status) if answer.status_code == 303 else answer


class Visitor(TestApp):
    home = "/password"

    @property
    def csrf_token(self):
        return self.get(self.home).html.select_one("[name=csrf_token]")["value"]

    def log_in(self, name, password=PASSWORD, status=303, path="/login"):
        return fill(self.get(path), status=status, name=name, password=password)

    def is_logged_in(self):
        return self.get("/operators", status=(200, 303)).status_code == 200


class Customer(Visitor):
    """A browser that has opened a portal link. A test writes `/portal/endpoints` for `/portal/<link id>/endpoints`."""

    home = "/portal/endpoints/new"

    def do_request(self, request, *arguments, **options):
        request.environ["PATH_INFO"] = re.sub(
            "^/portal(?=/|$)(?!/lnk_|/enter)", f"/portal/{self.link.id}", request.environ["PATH_INFO"]
        )
        return super().do_request(request, *arguments, **options)


class CompiledTemplates(BytecodeCache):
    """A Jinja2 bytecode cache that all test sites share, so that each template is compiled only once."""

    def __init__(self):
        self.compiled = {}

    def load_bytecode(self, bucket):
        bucket.code = self.compiled.get((bucket.key, bucket.checksum))

    def dump_bytecode(self, bucket):
        self.compiled[bucket.key, bucket.checksum] = bucket.code


COMPILED_TEMPLATES = CompiledTemplates()


def areas_of(route):
    """Return the set of areas in which the route is served: `console`, `portal`, both or neither."""
    first = route.pattern.strip("/").partition("/")[0].partition("{link")[0]
    if first.startswith("{area"):
        return {"console", "portal"}
    return (
        set()
        if first in {"api", "pull", "static", "metrics", "healthz", "readyz"}
        else {"portal" if first == "portal" else "console"}
    )


class Site:
    """A web application under test. No worker runs, so the test processes jobs itself through `engine`."""

    def __init__(self, app):
        self.app, self.store = app, app.registry.runtime.store
        self.app.registry.getUtility(IJinja2Environment, ".jinja2").bytecode_cache = COMPILED_TEMPLATES
        self.store.tally.write_after = None  # no background write may change the database during a test
        self.store.jobs, self.store.events = [], []
        self.store.enqueue = self.store.jobs.extend
        self.engine = Engine(self.store)

    def do(self, service, *arguments, **options):
        with self.store.write() as tx:
            return service(tx, *arguments, **options)

    def stranger(self, address="127.0.0.1"):
        return Visitor(self.app, extra_environ={"REMOTE_ADDR": address})

    def operator(self, name="admin", read_only=False, support=False):
        """Create an operator, and return a browser that is logged in as that operator."""
        visitor = self.stranger()
        role = Role.SUPPORT if support else Role.READ_ONLY if read_only else Role.ADMIN
        visitor.operator = self.do(operators.create_operator, name, cheap_hash(), role)
        visitor.log_in(name)
        return visitor

    def customer(self, tenant="acme", **options):
        visitor = Customer(self.app, extra_environ={"REMOTE_ADDR": "127.0.0.1"})
        visitor.link, visitor.token = self.do(portal_links.create_link, tenant, **options)
        visitor.get("/portal/enter", {"token": visitor.token}, status=303)
        return visitor

    def publish(self, tenant="acme", event_type="invoice.paid", payload=b"{}", key=None):
        return self.do(publish_message, publisher.NewMessage(tenant, event_type, payload, key))

    def furnish(self, tenant="acme"):
        """Create one of each kind of record that a URL can name, and return the ids by the URL's first segment."""
        endpoint_id = self.engine.add_endpoint(tenant, f"http://127.0.0.1/{tenant}")
        message = self.publish(tenant, key=f"{tenant}-key")
        self.engine.run(reply(503))
        run = self.engine.do(bulk_redelivery.start, endpoint_id, bulk_redelivery.Selection(message.created_at))
        self.do(save_event_type, "invoice.paid", "An invoice was paid.", b'{"id": 1}', None)
        return SimpleNamespace(
            endpoints=endpoint_id,
            messages=message.id,
            deliveries=message.deliveries[0].id,
            attempts=self.engine.attempts(message.deliveries[0].id)[0].id,
            redeliveries=run.id,
            recoveries=self.finished_recovery(tenant).id,
            freezes=self.do(freezes.freeze, Selector(tenant, tag="unused")).id,
            retractions=self.finished_retraction(tenant).id,
            keys=self.restricted_key(f"{tenant}-service")[0].id,
            operators=self.do(operators.create_operator, f"{tenant}-colleague", cheap_hash()).id,
        )

    def restricted_key(self, name):
        """Create an API key whose maker has been removed, and return its row and secret value."""
        with self.store.write(OperatorActor("console", "former-admin", "op_removed")) as tx:
            return api_keys.create_key(tx, name)

    def finished_recovery(self, tenant):
        """Run a recovery over a time range with no messages, so that no other record changes, and return it."""
        recovery = self.do(recoveries.start, Scope(EPOCH, EPOCH + MILLISECOND, tenant))
        self.run_jobs(Kind.RECOVER)
        return recovery

    def finished_retraction(self, tenant):
        """Run a retraction over a time range with no messages, and return it."""
        retraction = self.do(retractions.retract, Selector(tenant), EPOCH, EPOCH + MILLISECOND)
        self.run_jobs(Kind.RETRACT)
        return retraction

    def run_jobs(self, kind):
        while jobs := self.engine.jobs_of(kind):
            self.engine.queue.remove(jobs[0])
            self.engine.take(jobs[0])

    def paths(self, area, things, link=None):
        """Return a path for every non-public route of the console or the portal, keyed by `area.route`."""
        found, own = {}, f"/{link.id}" if link else ""
        for route in self.app.routes_mapper.get_routes():
            if area in areas_of(route) and route.name not in PUBLIC_ROUTES:
                kind = route.generate({"area": "", "link": "", "id": "-"}).split("/")[1]
                row_id = getattr(things, kind) if "{id}" in route.pattern else None
                path = route.generate({"area": f"portal{own}/" if area == "portal" else "", "link": own, "id": row_id})
                found[f"{area}.{route.name}"] = path + ("?name=invoice.paid" if kind == "event-types" else "")
        assert len(found) > 20
        return found

    def everything_stored(self, *leaving_out):
        with self.store.read() as tx:
            tables = [table for table in Endpoint.metadata.sorted_tables if table.name not in leaving_out]
            return {table.name: tx.execute(select(table).order_by(*table.primary_key)).all() for table in tables}
