"""deploy/grafana-dashboard.json, held against Prometheus's own query engine and the real /metrics."""

import json
import re
import subprocess

import pytest
import webtest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.fixtures import or_skip
from tests.support.installation import CHECKOUT
from tests.support.servers import find_program
from webhooks_admin.access import api_keys
from webhooks_admin.web import make_app

pytestmark = pytest.mark.parametrize("backend", ["sqlite"])

DASHBOARD = json.loads((CHECKOUT / "deploy/grafana-dashboard.json").read_text())
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel["targets"]]
VARIABLES = {variable["name"]: variable for variable in DASHBOARD["templating"]["list"]}


@pytest.fixture
def families(make_runtime):
    runtime = make_runtime()
    with runtime.store.write() as tx:
        headers = {"Authorization": f"Bearer {api_keys.create_key(tx, 'prometheus')[1]}"}
    return list(
        text_string_to_metric_families(webtest.TestApp(make_app(runtime)).get("/metrics", headers=headers).text)
    )


def promtool(*arguments, folder):
    program = or_skip(lambda: find_program("promtool", "prometheus"))
    done = subprocess.run([program, *arguments], cwd=folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr


def as_grafana_sends(query, job):
    values = {"job": job, "namespace": VARIABLES["namespace"]["allValue"], "__rate_interval": "2m"}
    return re.sub(r"\$(\w+)", lambda variable: values[variable[1]], query)


def test_the_dashboard_shows_every_metric_and_names_only_real_ones(families):
    samples = {sample.name: (family.name, set(sample.labels)) for family in families for sample in family.samples}
    shown = set()
    for target in TARGETS:
        (name,) = re.findall(r"(\w+)\{", target["expr"])
        family, labels = samples[name]
        shown.add(family)
        used = re.findall(r"by \((\w+)\)", target["expr"]) + re.findall(r"\{\{(\w+)", target.get("legendFormat", ""))
        assert set(used) <= labels, target
    assert shown == {family.name for family in families}
    assert {re.match(r"label_values\((\w+)", VARIABLES[name]["query"])[1] for name in ("job", "namespace")} <= set(
        samples
    )


def test_every_query_finds_data_and_gives_the_same_for_two_web_processes_as_for_one(families, tmp_path):
    def series(sample, **target):
        labels = ",".join(f'{name}="{value}"' for name, value in (sample.labels | target).items())
        return {"series": f"{sample.name}{{{labels}}}", "values": "1+1x5"}

    scraped = [
        series(sample, job=job, instance=instance)
        for family in families
        for sample in family.samples
        for job, instance in [("one", "a"), ("two", "a"), ("two", "b")]
    ]
    comparisons = [
        f"absent(({as_grafana_sends(one['expr'], 'one')}) == ({as_grafana_sends(one['expr'], 'two')}))"
        for one in TARGETS
    ]
    checks = [{"expr": query, "eval_time": "5m", "exp_samples": []} for query in comparisons]
    test = {"interval": "1m", "input_series": scraped, "promql_expr_test": checks}
    (tmp_path / "test.yml").write_text(
        json.dumps({"rule_files": [str(CHECKOUT / "deploy/alerts.yml")], "tests": [test]})
    )

    promtool("test", "rules", "test.yml", folder=tmp_path)
