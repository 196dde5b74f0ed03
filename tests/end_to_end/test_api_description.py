"""Holds the running API to its own description, and opens the reference page."""

import re
import subprocess

from axe_playwright_python.sync_playwright import Axe

from tests.support.installation import PROGRAMS
from tests.support.network.receiver import respond

# Not the two checks of what is accepted: the API takes "60" for 60, and refuses much that a schema cannot express.
CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_headers_conformance,response_schema_conformance,unsupported_method"
)


def real_ids(installation, receiver):
    """Configuration that aims each route at something that exists, since random ids would only ever meet 404."""
    api, worker = installation.api, installation.start_worker()
    endpoint = api.create_endpoint(receiver.script("/hook", respond(500)))
    message = api.publish()
    delivery = api.wait_for_status(message["deliveries"][0]["id"], "failed")
    # From here on no worker may run: it would send to the URLs that are made up.
    worker.kill()
    redelivery = api.call("POST", f"/tenants/acme/endpoints/{endpoint['id']}/redeliver-failed", {"since": "1d"})
    aims = [
        ('include-operation-id = "delete_endpoint"', api.create_endpoint(endpoint["url"])),
        ('include-operation-id = "disable_endpoint"', api.create_endpoint(endpoint["url"])),
        *(
            (f'include-path-regex = "/{kind}/.id."', thing)
            for kind, thing in {
                "endpoints": endpoint,
                "messages": message,
                "deliveries": delivery,
                "redeliveries": redelivery,
                "recoveries": api.call("POST", "/recoveries", {"since": "1d"}),
                "freezes": api.call("POST", "/freezes", {"tag": "unused"}),
                "retractions": api.call("POST", "/retractions", {"since": "1d", "tag": "unused"}),
            }.items()
        ),
    ]
    return 'parameters = { "path.tenant" = "acme" }\n' + "".join(
        f'[[operations]]\n{which}\nparameters = {{ "path.id" = "{thing["id"]}" }}\n' for which, thing in aims
    )


def test_generated_requests_meet_no_server_error_and_no_undescribed_reply(install, backend, receiver):
    installation = install(backend, max_attempts=1).start(workers=0)
    (installation.directory / "schemathesis.toml").write_text(real_ids(installation, receiver))
    options = f"--checks {CHECKS} --phases examples,coverage,fuzzing --max-examples 10 --seed 1 --no-color"
    done = subprocess.run(
        [
            *(PROGRAMS / "schemathesis", "run", f"{installation.url}/api/v1/openapi.json", *options.split()),
            *("--suppress-health-check=all", "--request-timeout=120"),
            *("--header", f"Authorization: Bearer {installation.api_key}"),
        ],
        cwd=installation.directory,
        env=installation.environment({"no_proxy": "*"}),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    operations = sum(map(len, installation.api.call("GET", "/openapi.json")["paths"].values()))
    assert re.search(rf"Tested: {operations}\b", done.stdout)


def test_the_reference_page_is_styled_accessible_and_needs_nothing_else(install, page):
    installation = install().start(workers=0)
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    response = page.goto(f"{installation.url}/api/v1/docs")
    assert response.headers["content-security-policy"].startswith("default-src 'none'; style-src 'self' 'sha256-")
    assert (requests, complaints) == ([page.url], [])
    assert page.locator("nav").evaluate("nav => getComputedStyle(nav).position") == "fixed"
    assert [violation["id"] for violation in Axe().run(page).response["violations"]] == []

    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
