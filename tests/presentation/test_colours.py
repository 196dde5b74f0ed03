import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from webhooks_admin.presentation.colours import DARK, LIGHT, contrast, shades
from webhooks_admin.resources import folder

SHEET = (folder("static") / "console/console.css").read_text().replace("#fff,", "#ffffff,")


def in_the_sheet(names):
    """The light values of these custom properties, and the dark ones."""
    return list(zip(*re.findall(rf"--(?:{names}): light-dark\((#\w+), (#\w+)\)", SHEET), strict=True))


def test_contrast_is_measured_as_wcag_does():
    assert contrast("#000000", "#ffffff") == pytest.approx(21)
    assert contrast("#ffffff", "#767676") == pytest.approx(4.54, abs=0.005)


@given(st.binary(min_size=3, max_size=3).map(lambda channels: f"#{channels.hex()}"))
@example("#ffffff")
@example("#000000")
@example("#ffe600")
@example("#777777")
def test_any_accent_is_readable_on_every_background_in_light_and_dark(colour):
    surfaces = zip((LIGHT, DARK), in_the_sheet("page|card|sunk|wash"), in_the_sheet("text|muted"), strict=True)
    for theme, backgrounds, texts in surfaces:
        made = shades(colour, theme)
        pairs = [(made.link, behind) for behind in (*backgrounds, made.accent_wash)]
        pairs += [(made.on_accent, made.accent), *((text, made.accent_wash) for text in texts)]
        assert len(pairs) > 10
        assert min(contrast(*pair) for pair in pairs) >= 4.5
        assert contrast(made.accent, theme.card) >= 1.5


def test_a_colour_that_is_readable_already_is_kept():
    assert shades("#1d4ed8", LIGHT)[::3] == ("#1d4ed8", "#1d4ed8")
