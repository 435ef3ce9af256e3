"""Writes log lines to stderr, as text or as JSON."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from enum import StrEnum
from typing import TextIO

from hashfleet.display import plain

# These libraries' log messages are routine or repeat our own.
_NOISY_LIBRARIES = ("alembic", "asyncio", "grpc", "httpcore", "httpx", "pyopencl", "pytools", "websockets")


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        time = self.formatTime(record, "%Y-%m-%d %H:%M:%S")
        return f"{time} {record.levelname.lower():7} {plain(record.message)}"


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


_handler = logging.StreamHandler()


def start_logging() -> None:
    _handler.setFormatter(_TextFormatter())
    logging.basicConfig(level=logging.INFO, handlers=[_handler], force=True)
    for name in _NOISY_LIBRARIES:
        logging.getLogger(name).setLevel(logging.WARNING)
    logging.getLogger("quic").setLevel(logging.ERROR)


def set_log_level(level: LogLevel | None) -> None:
    if level:
        logging.getLogger().setLevel(level.upper())


def set_log_format(log_format: LogFormat | None) -> None:
    if log_format:
        _handler.setFormatter(_JsonFormatter() if log_format == LogFormat.JSON else _TextFormatter())


def logs_are_json() -> bool:
    return isinstance(_handler.formatter, _JsonFormatter)


@contextmanager
def logging_through(stream: TextIO) -> Iterator[None]:
    """Redirect log lines to `stream` for the length of the block. The live view uses this."""
    usual = _handler.stream
    _handler.setStream(stream)
    try:
        yield
    finally:
        _handler.setStream(usual)
