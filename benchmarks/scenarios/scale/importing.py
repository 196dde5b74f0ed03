"""Endpoints are moved in by `import`, and by one API call after another."""

import json
import time
from collections.abc import Iterable
from typing import Any

import uvloop
from sqlalchemy import select

from webhooks_admin.db.models import AuditEntry, Endpoint

from ...errors import InvalidRun
from ...lab import Lab, say
from ...product import Site, open_site
from ...report import Comparison, Findings, at_most, number
from ...traffic import client
from ...traffic.workload import tenant

SECRET = "whsec_" + "a" * 32


def run(lab: Lab) -> Findings:
    count = lab.size(5000, 100)
    imports, calls = [], []
    for _ in range(lab.repeat):
        with open_site(lab) as site:
            imports.append(_import_twice(site, count))
        with open_site(lab) as site:
            calls.append(_call(site, count))
        say(f"  {number(imports[-1])} s to import, {number(calls[-1])} s to call")
    work = f"Importing {count:,} endpoints, from the command's start to its end"
    return Findings([Comparison(work, "s", imports, f"{count:,} API calls in turn", calls, at_most(0.1))])


def _fields(index: int) -> dict[str, Any]:
    url = f"https://hooks.customer{index}.example/webhooks"  # nothing is published, so nothing is sent there
    return {"url": url, "description": f"Customer {index}", "event_types": ["invoice.*"], "secret": SECRET}


def _import_twice(site: Site, count: int) -> float:
    file = site.installation.directory / "endpoints.jsonl"
    rows = ({"tenant": tenant(index // 2), "uid": f"u{index}", **_fields(index)} for index in range(count))
    file.write_text("".join(f"{json.dumps(row)}\n" for row in rows))

    def run_import() -> list[int]:
        return list(json.loads(site.installation.cli("import", file, "--json").stdout).values())

    start = time.monotonic()
    first = run_import()
    seconds, stored = time.monotonic() - start, _stored(site)
    if (first, second := run_import()) != ([count, 0, 0], [0, 0, count]):
        raise InvalidRun(f"The imports counted {first} and {second} as created, updated and unchanged.")
    if _stored(site) != stored:
        raise InvalidRun("The second import changed something.")
    return seconds


def _stored(site: Site) -> list[list[Any]]:
    with site.store.read() as tx:
        return [list(tx.execute(select(model).order_by(model.id))) for model in (Endpoint, AuditEntry)]


def _call(site: Site, count: int) -> float:
    site.installation.start_web()

    def put(indexes: Iterable[int]) -> float:
        requests = []
        for index in indexes:
            url = f"{site.installation.url}/api/v1/tenants/{tenant(index // 2)}/endpoints/u{index}"
            requests.append(client.request("PUT", url, json.dumps(_fields(index)).encode(), site.authorization))
        start = time.monotonic()
        uvloop.run(client.flood(site.installation.url, requests, connections=1))
        return time.monotonic() - start

    put(range(count, count + 20))  # to warm up
    return put(range(count))
