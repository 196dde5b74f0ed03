"""Formats log records as text or as JSON.

A record may have a `fields` dictionary. Text output appends its entries as key=value pairs, and JSON output adds them
as keys.
"""

import logging
import time
from functools import lru_cache

import msgspec

from .settings import Settings


@lru_cache(1)
def _second(epoch: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(epoch))


def _when(record: logging.LogRecord) -> str:
    return f"{_second(int(record.created))}.{int(record.msecs):03}Z"


def _encodable(text: str) -> str:
    # A file name or an argument that is not UTF-8 contains lone surrogates. The JSON encoder would raise on them, and
    # the log record would be lost.
    return text.encode(errors="backslashreplace").decode()


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = getattr(record, "fields", {})
        pairs = "".join([f" {name}={value}" for name, value in fields.items() if value is not None])
        traceback = f"\n{self.formatException(record.exc_info)}" if record.exc_info else ""
        # Continuation lines are indented, so that text inside a record cannot be mistaken for a separate record.
        return f"{_when(record)} {record.levelname} " + "\n  ".join(
            (record.getMessage() + pairs + traceback).splitlines()
        )


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        message = _encodable(record.getMessage())
        line = {"time": _when(record), "level": record.levelname, "logger": record.name, "message": message}
        if record.exc_info:
            line["traceback"] = _encodable(self.formatException(record.exc_info))
        return msgspec.json.encode({**line, **getattr(record, "fields", {})}).decode()


def configure_logging(settings: Settings) -> None:
    """Send log records to standard error, unless the root logger already has a handler."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if settings.log_format == "json" else TextFormatter())
    logging.basicConfig(level=settings.log_level.upper(), handlers=[handler])
    # At lower levels these libraries log every migration step and every job. In a worker, Huey's consumer sets the
    # level of Huey's logger again later.
    for library in ("alembic", "huey"):
        logging.getLogger(library).setLevel(logging.WARNING)
