"""Log lines, as text or as JSON. A record's `fields` are written as key=value pairs or as keys."""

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
    # A file name or an argument that is not UTF-8 holds lone surrogates, which would cost the whole line.
    return text.encode(errors="backslashreplace").decode()


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = getattr(record, "fields", {})
        pairs = "".join([f" {name}={value}" for name, value in fields.items() if value is not None])
        traceback = f"\n{self.formatException(record.exc_info)}" if record.exc_info else ""
        # Indented, so that no text inside a record can pass for a record of its own.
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
    """To standard error, unless logging is set up already."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if settings.log_format == "json" else TextFormatter())
    logging.basicConfig(level=settings.log_level.upper(), handlers=[handler])
    # Each would tell of every step or job. A worker's consumer sets Huey's level again.
    for library in ("alembic", "huey"):
        logging.getLogger(library).setLevel(logging.WARNING)
