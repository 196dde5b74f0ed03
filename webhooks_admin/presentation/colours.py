"""Derives the pages' shades from one accent colour, each with a readable contrast as WCAG 2 measures it."""

from typing import NamedTuple

WHITE, BLACK = "#ffffff", "#000000"

_TEXT_CONTRAST = 4.5
_BUTTON_CONTRAST = 1.5  # enough to see a button's outline, yet low enough that a light brand colour stays light


class Theme(NamedTuple):
    """The background colours of the light or the dark theme in console.css."""

    card: str
    dullest: str  # the background, banners included, that has the least contrast with text
    ink: str  # a colour is mixed with this to make it stand out from the backgrounds


LIGHT = Theme("#ffffff", "#e6e8ec", BLACK)
DARK = Theme("#161920", "#262a33", WHITE)


class Shades(NamedTuple):
    """The shades of the accent colour. The fields are named after the custom properties in console.css."""

    accent: str  # a button's background
    on_accent: str  # a button's label
    accent_wash: str  # the background of notices and of the link to the current page
    link: str


def shades(colour: str, theme: Theme) -> Shades:
    button = _standing_out(colour, theme.ink, _BUTTON_CONTRAST, theme.card)
    wash = _mix(theme.card, button, 0.1)
    label = WHITE if contrast(WHITE, button) >= _TEXT_CONTRAST else BLACK
    return Shades(button, label, wash, _standing_out(colour, theme.ink, _TEXT_CONTRAST, theme.dullest, wash))


def contrast(one: str, other: str) -> float:
    darker, lighter = sorted((_luminance(one), _luminance(other)))
    return (lighter + 0.05) / (darker + 0.05)


def _standing_out(colour: str, ink: str, least: float, *backgrounds: str) -> str:
    """Mix the colour with just enough `ink` to have a contrast of `least` with every background."""
    mixtures = (_mix(colour, ink, percent / 100) for percent in range(101))
    return next(mixed for mixed in mixtures if all(contrast(mixed, behind) >= least for behind in backgrounds))


def _mix(base: str, added: str, share: float) -> str:
    return "#" + bytes(round(a + (b - a) * share) for a, b in zip(_channels(base), _channels(added), strict=True)).hex()


def _luminance(colour: str) -> float:
    levels = (channel / 255 for channel in _channels(colour))
    red, green, blue = (level / 12.92 if level <= 0.04045 else ((level + 0.055) / 1.055) ** 2.4 for level in levels)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


def _channels(colour: str) -> bytes:
    return bytes.fromhex(colour.removeprefix("#"))
