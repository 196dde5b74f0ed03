"""Reads the settings from the ini file and the environment into one validated, immutable `Settings` object."""

from .loading import load_settings, parse_settings
from .review import log_warnings, warnings_about
from .schema import Settings
from .sources import read_section

__all__ = ["Settings", "load_settings", "log_warnings", "parse_settings", "read_section", "warnings_about"]
