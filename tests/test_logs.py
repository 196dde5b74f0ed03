import json
import logging
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from webhooks_admin.logs import JsonFormatter, TextFormatter

any_text = st.text(st.characters() | st.sampled_from("\n\r\x85\u2028\udcff%"))


def record(message, *arguments, error=None, **fields):
    exc_info = error and (type(error), error, None)
    made = logging.LogRecord("webhooks_admin.attempts", logging.INFO, "", 0, message, arguments, exc_info)
    made.created, made.msecs, made.fields = 1_794_052_800.007, 7, fields
    return made


ATTEMPT = record("attempt %d", 2, tenant="acme", status_code=503, error_code=None)


def test_a_text_line_has_the_time_in_utc_and_the_fields_that_have_a_value():
    assert TextFormatter().format(ATTEMPT) == "2026-11-07T12:00:00.007Z INFO attempt 2 tenant=acme status_code=503"


def test_a_json_line_has_every_field_as_a_key():
    assert json.loads(JsonFormatter().format(ATTEMPT)) == {
        "time": "2026-11-07T12:00:00.007Z",
        "level": "INFO",
        "logger": "webhooks_admin.attempts",
        "message": "attempt 2",
        "tenant": "acme",
        "status_code": 503,
        "error_code": None,
    }


@given(any_text, any_text, any_text)
def test_no_text_can_pass_for_a_record_of_its_own(message, field, cause):
    _, *others = TextFormatter().format(record("%s", message, error=KeyError(cause), name=field)).splitlines()
    assert others
    assert all(line.startswith("  ") for line in others)


@given(any_text, any_text)
def test_any_message_and_traceback_make_one_line_of_json(message, cause):
    line = JsonFormatter().format(record("%s", message, error=ValueError(cause)))
    assert "\n" not in line
    assert json.loads(line)["message"] == message.encode(errors="backslashreplace").decode()
    assert json.loads(line)["traceback"].startswith("ValueError")


@pytest.mark.parametrize(("log_format", "start"), [("text", "20"), ("JSON", '{"time":"20')])
def test_the_settings_choose_the_format_and_the_level_of_standard_error(log_format, start):
    program = """if True:
        import logging, webhooks_admin.logs as logs, webhooks_admin.settings as settings
        logs.configure_logging(settings.load_settings())
        logging.debug("left out")
        logging.getLogger("huey").info("left out")
        logging.info("written")
    """
    environment = {"WEBHOOKS_LOG_FORMAT": log_format, "WEBHOOKS_LOG_LEVEL": "info"}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=True)
    (line,) = done.stderr.splitlines()
    assert (done.stdout, line.startswith(start), "written" in line) == ("", True, True)
