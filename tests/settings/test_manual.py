import re
from pathlib import Path

import pytest

from webhooks_admin.settings.schema import DECLARATIONS, Sharing

CHECKOUT = Path(__file__).parents[2]
DEFAULTS = {name: declaration.default for name, declaration in DECLARATIONS.items()}


def test_the_manual_lists_every_setting_with_its_default_and_no_other():
    settings_part = (CHECKOUT / "docs/configuration.md").read_text().partition("\n## The web server")[0]
    listed = re.findall(r"^\| `(\w+)` \| (?:`(.*?)`|[^`].*?) \| .+ \|$", settings_part, re.MULTILINE)
    assert sorted(listed) == sorted(DEFAULTS.items())


def test_the_manual_lists_the_settings_that_are_not_shared():
    row = re.search(r"^\| Not shared \|(.*?)\|", (CHECKOUT / "docs/configuration.md").read_text(), re.MULTILINE)
    own = {name for name, declaration in DECLARATIONS.items() if declaration.sharing is Sharing.OWN}
    assert set(re.findall(r"`([\w*]+)`", row[1])) == {re.sub("^oidc_.*", "oidc_*", name) for name in own}


@pytest.mark.parametrize("place", ["production.ini", "deploy/**/*", "docs/operations.md", "docs/security.md"])
def test_examples_name_only_settings_that_exist(place):
    text = "\n".join(file.read_text() for file in CHECKOUT.glob(place) if file.is_file())
    named = re.findall(r"WEBHOOKS_([A-Z_]+)", text) + re.findall(r"webhooks\.(\w+) =", text)
    assert text
    assert {name.lower().removesuffix("_file") for name in named} <= {*DEFAULTS, "config"}
