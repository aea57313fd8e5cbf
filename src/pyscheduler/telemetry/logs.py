"""Structured logs with klog's numbered verbosity."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, TextIO

import structlog
from structlog.typing import EventDict, FilteringBoundLogger, Processor, WrappedLogger

LogFormat = Literal["text", "json"]
Logger = FilteringBoundLogger

_verbosity = 0


def get_logger(**context: object) -> Logger:
    logger: Logger = structlog.get_logger(**context)
    return logger


def verbose(level: int) -> bool:
    """Whether `--v` is at least `level`. Ask before building a log line on a hot path."""
    return _verbosity >= level


def configure(
    verbosity: int = 0, log_format: LogFormat = "text", stream: TextIO | None = None
) -> None:
    global _verbosity
    _verbosity = verbosity
    processors: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True, key="ts"),
        structlog.processors.format_exc_info,
        structlog.processors.EventRenamer("msg"),
        structlog.processors.JSONRenderer() if log_format == "json" else _render_text,
    ]
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(
            logging.DEBUG if verbosity >= 5 else logging.INFO
        ),
        logger_factory=structlog.WriteLoggerFactory(stream or sys.stderr),
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_LibraryHandler()], force=True)


@contextmanager
def silenced() -> Iterator[None]:
    factory = structlog.get_config()["logger_factory"]
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    try:
        yield
    finally:
        structlog.configure(logger_factory=factory)


def printable(text: str) -> str:
    """`text` with its control characters spelt out, so it can forge no line and no escape."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _render_text(_logger: WrappedLogger, _method: str, entry: EventDict) -> str:
    head = f"{entry.pop('ts')} {entry.pop('level').upper():7} {_quoted(entry.pop('msg'))}"
    traceback = entry.pop("exception", "")
    line = " ".join([head, *(f"{printable(key)}={_quoted(value)}" for key, value in entry.items())])
    return "\n\t".join([line, *map(printable, traceback.splitlines())])


def _quoted(value: object) -> str:
    if isinstance(value, int | float):
        return str(value)
    escaped = str(value).replace("\\", "\\\\").replace('"', '\\"')
    return f'"{printable(escaped)}"'


class _LibraryHandler(logging.Handler):
    """Gives what libraries log through `logging` the same format as our own lines."""

    def emit(self, record: logging.LogRecord) -> None:
        level = min(record.levelno // 10 * 10, logging.CRITICAL)
        get_logger().log(level, record.getMessage(), logger=record.name, exc_info=record.exc_info)
