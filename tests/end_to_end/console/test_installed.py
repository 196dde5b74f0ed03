"""The console as a wheel installs it: with its templates inside the package, and not beside it."""

import shutil
import subprocess
import sys
import zipfile

import httpx

from tests.support.installation import CHECKOUT

MODULE = """
def includeme(config):
    config.include("pyramid_jinja2")
    config.add_jinja2_search_path("branding:templates", prepend=True)
"""
LOGIN = """{% extends "console/login.jinja2" %}{% block title %}Branded{% endblock %}"""


def test_a_wheel_serves_its_templates_and_lets_an_included_module_replace_one(install, tmp_path):
    source, installed = tmp_path / "source", tmp_path / "installed"
    for name in ("webhooks_admin", "templates", "static", "migrations"):
        shutil.copytree(CHECKOUT / name, source / name)
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(CHECKOUT / name, source)
    build = "from setuptools.build_meta import build_wheel; build_wheel('.')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("*.whl"))) as wheel:
        wheel.extractall(installed)
    (installed / "branding/templates").mkdir(parents=True)
    (installed / "branding/__init__.py").write_text(MODULE)
    (installed / "branding/templates/login.jinja2").write_text(LOGIN)
    # Marked, to tell it from the checkout's.
    with (installed / "webhooks_admin/templates/console/widgets/password.jinja2").open("a") as widget:
        widget.write("from the wheel")
    installation, env = install(includes="branding"), {"PYTHONPATH": str(installed)}
    installation.cli("migrate", env=env)
    installation.start_web(env=env)

    with httpx.Client(base_url=installation.url, trust_env=False, verify=False, timeout=60) as client:
        page = client.get("/login").text
        assert client.get("/static/console/console.css").status_code == 200

    assert "<title>Branded" in page
    assert "from the wheel" in page
