"""Tests the console as it is installed from a wheel, where the templates are inside the package."""

import shutil
import subprocess
import sys

import httpx

from tests.support.installation import CHECKOUT

MODULE = """
def includeme(config):
    config.include("pyramid_jinja2")
    config.add_jinja2_search_path("branding:templates", prepend=True)
"""
LOGIN = """{% extends "console/login.jinja2" %}{% block title %}Branded{% endblock %}"""


def test_the_built_package_serves_its_templates_and_lets_an_included_module_replace_one(install, tmp_path):
    source, installed = tmp_path / "source", tmp_path / "installed"
    for name in ("webhooks_admin", "templates", "static", "migrations"):
        shutil.copytree(CHECKOUT / name, source / name)
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / name, source)
    # `setup.py build` produces the same files that a wheel contains, and needs no download.
    build = [sys.executable, "setup.py", "build", "--build-lib", installed]
    subprocess.run(build, cwd=source, check=True, capture_output=True)
    (installed / "branding/templates").mkdir(parents=True)
    (installed / "branding/__init__.py").write_text(MODULE)
    (installed / "branding/templates/login.jinja2").write_text(LOGIN)
    # Add a marker to the installed template, to distinguish it from the one in the checkout.
    with (installed / "webhooks_admin/templates/console/widgets/password.jinja2").open("a") as widget:
        widget.write("from the build")
    installation, env = install(includes="branding"), {"PYTHONPATH": str(installed)}
    installation.cli("migrate", env=env)
    installation.start_web(env=env)

    with httpx.Client(base_url=installation.url, trust_env=False, verify=False, timeout=60) as client:
        page = client.get("/login").text
        assert client.get("/static/console/console.css").status_code == 200

    assert "<title>Branded" in page
    assert "from the build" in page
