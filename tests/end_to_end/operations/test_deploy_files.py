"""The units' commands with production.ini, behind nginx with the example's configuration."""

import configparser
import re
import shlex
import ssl
from http.cookies import SimpleCookie
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.installation import CHECKOUT, Installation
from tests.support.network.nginx import edited, start_nginx
from tests.support.processes import free_port
from webhooks_admin.settings import parse_settings


def command_of(unit):
    parser = configparser.ConfigParser()
    parser.read(CHECKOUT / f"deploy/webhooks-admin-{unit}.service")
    program, *arguments = shlex.split(parser["Service"]["ExecStart"])
    return Path(program).name, *arguments


@pytest.fixture(scope="module")
def site(tmp_path_factory, authority):
    folder, port = tmp_path_factory.mktemp("site"), free_port()
    unset = dict.fromkeys(("data_dir", "secret_key", "allow_http", "allowed_networks", "rate_limit_per_minute"))
    with Installation(folder, config=folder / "production.ini", **unset) as site:
        changes = {"/var/lib/webhooks-admin": folder, "127.0.0.1:6543": site.listen, "127.0.0.1, ::1": "127.0.0.2"}
        (folder / "production.ini").write_text(edited("production.ini", changes))
        nginx = start_nginx(site, folder, authority, port)
        site.cli("migrate")
        site.worker, site.web = site.spawn(*command_of("worker")), site.spawn(*command_of("web"))
        site.login = dict(zip(("name", "password"), site.create_operator(), strict=True))
        site.web.wait_until(site.web_answers, "the web process answers")
        nginx.wait_until((folder / "pid").exists, "nginx listens")
        site.public_url = f"https://127.0.0.1:{port}"
        yield site


@pytest.fixture
def outside(site, ca_bundle):
    trust = ssl.create_default_context(cafile=ca_bundle)
    with httpx.Client(base_url=site.public_url, verify=trust, trust_env=False, timeout=60) as client:
        yield client


def cookie_flags(response):
    cookies = [one for line in response.headers.get_list("set-cookie") for one in SimpleCookie(line).values()]
    return {(bool(cookie["secure"]), bool(cookie["httponly"])) for cookie in cookies}


def portal_link(client, site, **headers):
    headers["Authorization"] = f"Bearer {site.api_key}"
    return client.post("/api/v1/tenants/acme/portal-links", json={}, headers=headers).json()["url"]


def test_an_operator_logs_in_through_the_proxy_and_never_leaves_https(site, outside):
    form = outside.get("/endpoints", follow_redirects=True)
    assert str(form.url).startswith(f"{site.public_url}/login")
    token = re.search(r'name="csrf_token" value="(\w+)"', form.text)[1]

    entered = outside.post(form.url, data={**site.login, "csrf_token": token})

    assert cookie_flags(form) == cookie_flags(entered) == {(True, True)}
    assert entered.next_request.url == f"{site.public_url}/endpoints"
    page = outside.send(entered.next_request)
    assert page.status_code == 200
    assert site.listen not in page.text
    assert outside.get(re.search(r'href="([^"]+\.css[^"]*)"', page.text)[1]).status_code == 200


def test_a_portal_link_leads_through_the_proxy_and_its_token_stays_out_of_the_logs(site, outside):
    link = portal_link(outside, site)
    assert link.startswith(f"{site.public_url}/portal/")

    page = outside.get(link, follow_redirects=True)

    assert (page.status_code, cookie_flags(page.history[0])) == (200, {(True, True)})
    logs = "".join(file.read_text() for file in site.directory.glob("*.log"))
    assert "/portal/enter" in logs
    assert httpx.URL(link).params["token"] not in logs


def test_a_pull_waits_through_the_proxy(site, outside):
    token = site.api.call("POST", "/tenants/firewalled/endpoints", {"kind": "pull"})["pull_token"]
    answer = outside.post("/pull/messages", json={"wait": 0.2}, headers={"Authorization": f"Bearer {token}"})
    assert answer.json() == {"data": []}


def test_a_token_stays_out_of_the_error_log_while_the_web_process_is_down(install, authority, browser):
    down, port = install(), free_port()
    nginx = start_nginx(down, down.directory, authority, port)
    nginx.wait_until((down.directory / "pid").exists, "nginx listens")

    with httpx.Client(base_url=f"https://127.0.0.1:{port}", verify=False, trust_env=False, timeout=60) as client:
        for path in ("/portal/enter?token=hunter2", "/prefix/portal/enter?token=hunter2", "/endpoints?q=logged"):
            assert client.get(path).status_code == 502
        assert client.get("/login/oidc/callback?code=hunter2").status_code == 502
    with browser.new_context(ignore_https_errors=True) as context:
        page = context.new_page()
        page.goto(f"https://127.0.0.1:{port}/portal/enter?token=hunter2")
        # As the browser does by itself, at a time of its own. The error log has each request's referrer.
        assert page.evaluate("fetch('/favicon.ico').then(answer => answer.status)") == 502

    assert "q=logged" in nginx.log
    assert "hunter2" not in nginx.log + (down.directory / "webhooks-admin.log").read_text()


def test_forwarded_headers_count_only_when_the_proxy_wrote_them(site, outside):
    claims = {"X-Forwarded-Host": "elsewhere.test", "X-Forwarded-Proto": "https"}
    with httpx.Client(base_url=site.url, trust_env=False, verify=False, timeout=60) as direct:
        assert portal_link(direct, site, **claims).startswith(site.url)
    assert portal_link(outside, site, **claims).startswith(site.public_url)


def test_the_proxy_passes_the_largest_payload(site, outside):
    message = {"event_type": "large", "payload": "x" * (2**20 - 2)}
    headers = {"Authorization": f"Bearer {site.api_key}"}
    assert outside.post("/api/v1/tenants/acme/messages", json=message, headers=headers).status_code == 202


def test_the_alert_rules_and_the_manual_name_the_real_metrics(site):
    def scrape():
        return list(text_string_to_metric_families(site.api.get(f"{site.url}/metrics").text))

    def samples():
        return [sample for family in scrape() for sample in family.samples]

    site.worker.wait_until(lambda: ("webhooks_workers", {}, 1) in [one[:3] for one in samples()], "a live worker")
    rules, manual = ((CHECKOUT / file).read_text() for file in ("deploy/alerts.yml", "docs/operations.md"))

    selectors = re.findall(r'(webhooks_\w+)(?:\{(\w+)[=!~]+"(.*?)"\})?', rules)
    wanted = {(name, label, value) for name, label, values in selectors for value in values.split("|")}
    real = {(one.name, *pair) for one in samples() for pair in [("", ""), *one.labels.items()]}
    assert wanted
    assert wanted <= real
    listed = re.findall(r"^\| `(webhooks_\w+?)(?:_total)?` \|", manual, re.MULTILINE)
    assert sorted(listed) == sorted(family.name for family in scrape())


def test_a_stopping_worker_is_given_longer_than_the_longest_claim():
    for file, setting in [
        ("deploy/webhooks-admin-worker.service", "TimeoutStopSec="),
        ("deploy/compose.yaml", "stop_grace_period: "),
        ("docs/operations.md", "--stop-timeout "),
    ]:
        (seconds,) = re.findall(rf"{setting}(\d+)", (CHECKOUT / file).read_text())
        assert int(seconds) > parse_settings({}, {}).longest_claim.total_seconds(), file


def test_compose_hands_its_env_file_to_the_containers_and_overrides_none_of_it():
    shared = (CHECKOUT / "deploy/compose.yaml").read_text().partition("\nservices:")[0]
    assert re.search(r"env_file:\n +- \{path: \.env\b", shared)
    given = re.findall(r"^ +(WEBHOOKS_\w+): (.*)", shared, re.MULTILINE)
    assert given
    assert [name for name, value in given if not value.startswith(f"${{{name}:")] == []


def test_no_example_needs_a_newer_curl_than_ubuntu_2204_has():
    pages = [CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md"), *CHECKOUT.glob("templates/**/*.*")]
    assert [page.name for page in pages if re.search(r"""--json\s+['"@]""", page.read_text())] == []
