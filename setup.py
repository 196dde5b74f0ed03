from pathlib import Path

from setuptools import find_namespace_packages, find_packages, setup

# These folders stand at the top of the checkout and are installed inside the package.
DATA_FOLDERS = ["templates", "static", "migrations"]
data_packages = [
    f"webhooks_admin.{name}"
    for name in find_namespace_packages(
        include=[*DATA_FOLDERS, *(f"{folder}.*" for folder in DATA_FOLDERS)], exclude=["*.__pycache__"]
    )
]

OTEL = ["opentelemetry-exporter-otlp-proto-http>=1.46,<2", "opentelemetry-sdk>=1.46,<2"]

setup(
    name="webhooks-admin",
    version="0.2.0",
    description="A self-hosted service that delivers your outgoing webhooks.",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.11",
    packages=find_packages(include=["webhooks_admin", "webhooks_admin.*"]) + data_packages,
    package_dir={f"webhooks_admin.{folder}": folder for folder in DATA_FOLDERS},
    package_data={"webhooks_admin": ["py.typed"], **{package: ["*.*"] for package in data_packages}},
    install_requires=[
        "alembic>=1.20,<2",
        "argon2-cffi>=25.1,<27",
        "authlib>=1.10,<2",
        "certifi>=2026.1",
        "click>=8.5,<9",
        "colander>=2.0,<3",
        "cryptography>=51,<56",
        "deform>=3.0.1,<4",
        "httptools>=0.9,<1",
        "httpx>=0.29,<0.30",
        # Authlib asks an OpenID provider through this fork of httpx. Nothing else uses it.
        "httpx2>=2.16,<3",
        # The consumer is subclassed, so each minor release is tried before it is allowed.
        "huey>=3.5.5,<3.6",
        "idna>=3.20,<4",
        "isal>=1.8,<2",
        "jinja2>=3.1.6,<4",
        "jsonschema-rs>=0.60.1,<1",
        "markdown-it-py>=4,<5",
        "markupsafe>=3,<4",
        "minijinja>=3.1,<4",
        "msgspec>=0.23,<0.25",
        "peppercorn>=0.6,<1",
        "prometheus-client>=0.27,<1",
        # Its connection is subclassed, so each minor release is tried before it is allowed.
        "psycopg[binary]>=3.3.11,<3.4",
        "pyramid>=2.1,<3",
        "pyramid-jinja2>=2.11,<3",
        "python-socks>=3.2,<4",
        "redis>=8.2,<9",
        "rich>=15,<17",
        # Pyramid and deform import pkg_resources, which later releases drop.
        "setuptools>=65,<81",
        "sqlalchemy>=2.1,<2.2",
        "uvloop>=0.24,<1",
        "webencodings>=0.5.1,<1",
        "webob>=1.8.9,<2",
        "zope.interface>=7,<10",
    ],
    extras_require={
        "otel": OTEL,
        "test": [
            *OTEL,
            "aiosmtpd>=1.4.6,<2",
            "asyncpg>=0.32,<1",
            "axe-playwright-python>=0.1,<1",
            "cloudevents>=2.2,<3",
            "django>=5.2,<7",
            "greenlet>=3,<4",
            # The benchmarks run earlier releases, whose server it was.
            "gunicorn>=27,<29",
            "http-message-signatures>=3,<4",
            "hypothesis>=6.170,<7",
            "import-linter>=2.18,<3",
            "joserfc>=1.8,<2",
            "kubernetes-validate>=1.37,<2",
            "mypy>=2.5,<3",
            "oidc-provider-mock>=0.3.4,<0.4",
            "playwright>=1.60,<2",
            "psutil>=7,<9",
            "pytest>=9,<10",
            "pytest-xdist>=3.8,<4",
            "pyyaml>=6,<7",
            "ruff>=0.17,<0.18",
            "schemathesis>=4.32,<5",
            "slack-sdk>=3.53,<4",
            "standardwebhooks[asymmetric]>=1.4,<2",
            "stripe>=17,<20",
            "svix>=2.9,<3",
            "time-machine>=3,<4",
            "trustme>=1.2,<2",
            "webtest>=3.0.7,<4",
            "werkzeug>=3.1,<4",
        ],
    },
    entry_points={
        "console_scripts": ["webhooks-admin = webhooks_admin.cli:main"],
        "paste.app_factory": ["main = webhooks_admin.web:main"],
        "paste.server_runner": ["main = webhooks_admin.web.server:run_from_ini"],
    },
)
