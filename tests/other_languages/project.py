"""A producer's project, in which the manual's commands run without reaching a package registry."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.installation import CHECKOUT, PROGRAMS

HERE = Path(__file__).parent
MANUAL = (CHECKOUT / "docs" / "other-languages.md").read_text(encoding="utf-8")
PATH = os.pathsep.join([str(PROGRAMS), str(CHECKOUT / ".tools" / "bin"), os.environ["PATH"]])
OFFLINE = {"npm_config_offline": "true", "npm_config_update_notifier": "false", "GOPROXY": "off", "no_proxy": "*"}


def example(language, holding=""):
    [found] = [text for text in re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL) if holding in text]
    return found


class Project:
    def __init__(self, directory, **variables):
        if not (HERE / "node_modules").is_dir():
            pytest.skip("The client generators are not installed. Run .ci/install-generators.")
        self.directory = directory
        self.variables = {**os.environ, **OFFLINE, "PATH": PATH, **variables}
        shutil.copytree(HERE, directory, ignore=shutil.ignore_patterns("node_modules", "*.py", "__pycache__"))
        (directory / "node_modules").symlink_to(HERE / "node_modules")

    def write(self, name, text):
        (self.directory / name).write_text(text, encoding="utf-8")

    def run(self, commands):
        """Run shell commands, which must all succeed, and return their output."""
        done = subprocess.run(
            ["sh", "-ec", commands], cwd=self.directory, env=self.variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout
