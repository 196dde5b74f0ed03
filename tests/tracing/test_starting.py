import os
import subprocess
import sys

import pytest

from webhooks_admin.tracing.starting import start_tracing

ON = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:4318"}  # No test here makes a span, so nothing connects.


@pytest.fixture
def start(monkeypatch):
    def start_with(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        if tracer := start_tracing():
            tracer._provider.shutdown()
        return tracer

    return start_with


@pytest.mark.parametrize(
    ("variables", "is_on"),
    [
        (ON, True),
        ({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "http://127.0.0.1:4318/v1/traces"}, True),
        ({"OTEL_TRACES_EXPORTER": "console, OTLP"}, True),
        (ON | {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc", "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf"}, True),
        ({"OTEL_SERVICE_NAME": "webhooks", "OTEL_EXPORTER_OTLP_ENDPOINT": " "}, False),
        (ON | {"OTEL_SDK_DISABLED": "True"}, False),
        (ON | {"OTEL_TRACES_EXPORTER": "none"}, False),
    ],
)
def test_the_variables_turn_tracing_on_and_off(start, caplog, variables, is_on):
    assert (bool(start(variables)), caplog.text) == (is_on, "")


@pytest.mark.parametrize(
    ("variables", "advice"),
    [
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "'grpc' is not supported"),
        ({"OTEL_TRACES_EXPORTER": "zipkin"}, "does not list otlp"),
        ({"OTEL_BSP_MAX_QUEUE_SIZE": "-1"}, "max_queue_size must be a positive integer"),
    ],
)
def test_a_mistake_is_a_warning_and_leaves_tracing_off(start, caplog, variables, advice):
    assert start(ON | variables) is None
    assert advice in caplog.text


def test_a_missing_extra_is_a_warning(start, caplog, monkeypatch):
    monkeypatch.delitem(sys.modules, "webhooks_admin.tracing.tracer", raising=False)
    monkeypatch.setitem(sys.modules, "opentelemetry.context", None)
    assert start(ON) is None
    assert "the extra otel is not installed" in caplog.text


def test_no_tracing_library_is_imported_while_tracing_is_off(tmp_path):
    program = """
import sys, webhooks_admin.web, webhooks_admin.cli.database, webhooks_admin.settings
webhooks_admin.cli.database.bring_up_to_date(webhooks_admin.settings.load_settings())
webhooks_admin.web.main({})
import webhooks_admin.worker
print([name for name in sys.modules if name.startswith(("opentelemetry.sdk.trace", "opentelemetry.exporter"))])
"""
    environment = os.environ | {"WEBHOOKS_DATA_DIR": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True, timeout=120)
    assert output.splitlines()[-1] == "[]"
