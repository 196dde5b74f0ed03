"""Finds every form by walking the routes, and fills it in, so that a new form is tested without being listed."""

from tests.support.web.console import PASSWORD, twice
from webhooks_admin.incidents import freezes

# Values for the required fields that start empty. A new form with another such field needs an entry here.
TYPED = {
    "name": "a-new-name",
    "tenant": "acme",
    "url": "http://127.0.0.1/typed",
    "since": "1h",
    "current": PASSWORD,
    **twice("a new password"),
}


def posting_routes(site, area):
    """Return the `area.route` name of every route that accepts a POST."""
    views = site.app.registry.introspector.get_category("views")
    return {
        f"{area}.{one['introspectable']['route_name']}"
        for one in views
        if "POST" in (one["introspectable"]["request_methods"] or ())
    }


def filled_in(page):
    """Return the page's main form with a valid value in each required field, or None if the page has no form."""
    if page.status_code != 200 or "form" not in page.forms:
        return None
    form = page.forms["form"]
    for field in page.html.select("#form [required]"):
        form[field["name"]] = form[field["name"]].value or TYPED[field["name"]]
    return form


def hidden_fields(visitor):
    """Return the CSRF token and form id, which every form has. A form that is only a button sends nothing else."""
    return {
        name: visitor.get(visitor.home).html.select_one(f"[name={name}]")["value"] for name in ("csrf_token", "form_id")
    }


def walk(site, area):
    """For each route that accepts a POST, yield its name, a new visitor, the path, and new records to act on."""
    names = posting_routes(site, area) & set(site.paths(area, site.furnish("acme")))
    assert len(names) >= 15
    for number, name in enumerate(sorted(names)):
        tenant = f"tenant-{number}"
        things = site.furnish(tenant)
        if name.endswith("endpoint_pull_token"):
            things.endpoints = site.engine.add_endpoint(tenant, None, kind="pull")
        visitor = site.operator(f"walker-{number}") if area == "console" else site.customer(tenant)
        path = site.paths(area, things, getattr(visitor, "link", None))[name]
        if name.endswith(("portal_link_end", "portal_links_end")):  # these two routes take their target from the query
            path += f"?tenant={tenant}&link={site.customer(tenant).link.id}"
        if name.endswith("retraction_new"):
            path += f"?tenant={tenant}"
        yield name, visitor, path, things
        if name.endswith("freeze_new"):  # this form stops all sending, which `furnish` needs
            for freeze in site.do(freezes.in_force):
                site.do(freezes.lift, freeze.id)
