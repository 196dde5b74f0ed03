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


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = getattr(record, "fields", {})
        pairs = "".join([f" {name}={value}" for name, value in fields.items() if value is not None])
        text = record.getMessage() + (f"\n{self.formatException(record.exc_info)}" if record.exc_info else "")
        # Indented, so that no text inside a record can pass for a record of its own.
        return f"{_when(record)} {record.levelname} " + "\n  ".join(text.splitlines()) + pairs


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": _when(record), "level": record.levelname, "logger": record.name, "message": record.getMessage()}
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return msgspec.json.encode({**line, **getattr(record, "fields", {})}).decode()


def configure_logging(settings: Settings) -> None:
    """To standard error, unless logging is set up already."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if settings.log_format == "json" else TextFormatter())
    logging.basicConfig(level=settings.log_level.upper(), handlers=[handler])
    logging.getLogger("alembic").setLevel(logging.WARNING)
