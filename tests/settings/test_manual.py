import dataclasses
import re
from pathlib import Path

import pytest

from webhooks_admin.settings import Settings

CHECKOUT = Path(__file__).parents[2]
DEFAULTS = {field.name: field.metadata["default"] for field in dataclasses.fields(Settings)}


def test_the_manual_lists_every_setting_with_its_default_and_no_other():
    settings_part = (CHECKOUT / "docs/configuration.md").read_text().partition("\n## The web server")[0]
    listed = re.findall(r"^\| `(\w+)` \| (?:`(.*?)`|[^`].*?) \| .+ \|$", settings_part, re.MULTILINE)
    assert sorted(listed) == sorted(DEFAULTS.items())


@pytest.mark.parametrize("place", ["production.ini", "deploy/**/*", "docs/operations.md", "docs/security.md"])
def test_examples_name_only_settings_that_exist(place):
    text = "\n".join(file.read_text() for file in CHECKOUT.glob(place) if file.is_file())
    named = re.findall(r"WEBHOOKS_([A-Z_]+)", text) + re.findall(r"webhooks\.(\w+) =", text)
    assert text
    assert {name.lower() for name in named} <= {*DEFAULTS, "config"}
