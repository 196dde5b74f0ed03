"""The ini file and the environment, as one frozen, validated object."""

from .loading import load_settings, parse_settings, read_section
from .schema import Settings

__all__ = ["Settings", "load_settings", "parse_settings", "read_section"]
