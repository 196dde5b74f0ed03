import json
import re

import pytest

from tests.other_languages.project import HERE, MANUAL, Project, example

FILTER = {"total": {"$gte": 100}}
# Each language's file name for the manual's program, its generator, and the commands that run the further calls.
LANGUAGES = {
    "ts": ("producer.mts", "npx openapi-typescript", "node more_calls.mjs"),
    "go": ("main.go", "go tool oapi-codegen", ". ./go-flags.sh; go run ./more_calls"),
}


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_generated_client_makes_an_endpoint_publishes_and_pages(language, install, receiver, tmp_path):
    file_name, generator, more_calls = LANGUAGES[language]
    project = Project(tmp_path / "producer")
    installation = install().start()
    api = installation.api
    project.variables |= {"SERVICE_URL": installation.url, "KEY": installation.api_key}
    api.publish_many(60)  # This is more than a page.

    project.write(file_name, example(language).replace("https://example.com/webhooks", receiver.script("/hook")))
    # One run of the TypeScript compiler checks both programs.
    commands = example("sh", generator).replace("producer.mts", "producer.mts more_calls.mts")
    printed = project.run(f". ./go-flags.sh\n{commands}")

    messages = api.every("/tenants/acme/messages")
    assert (len(messages), re.findall(r"^(\w+) invoice.paid$", printed, re.M)) == (
        61,
        [each["id"] for each in messages],
    )
    assert api.every("/tenants/acme/messages", idempotency_key="invoice-42-paid")[0]["id"] == messages[0]["id"]
    [endpoint] = api.every("/tenants/acme/endpoints")
    assert (endpoint["filter"], endpoint["event_types"]) == (FILTER, ["invoice.*"])
    api.wait_for_status(messages[0]["deliveries"][0]["id"], "succeeded")
    assert [json.loads(request.body) for request in receiver.received("/hook")] == [{"id": 42, "total": 250}]

    project.run(more_calls)
    [endpoint] = api.every("/tenants/acme/endpoints")
    assert (endpoint["description"], endpoint["filter"], endpoint["event_types"]) == ("new", None, ["invoice.*"])


def test_the_manual_installs_the_versions_that_are_tested():
    installed = dict(re.findall(r" (\S+?)(?:/cmd/oapi-codegen)?@(v?\d\S*)", MANUAL))
    go = dict(re.findall(r"(github.com/oapi-codegen/\S+) (v\S+)", (HERE / "go.mod").read_text()))
    assert installed == json.loads((HERE / "package.json").read_text())["dependencies"] | go
