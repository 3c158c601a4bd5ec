"""Logging. The library only emits; toolq's own commands call `configure`."""

import logging
import sys
from typing import Any

import orjson
import structlog
from structlog.typing import FilteringBoundLogger, Processor

log: FilteringBoundLogger = structlog.get_logger()


def _json(event: Any, **_: Any) -> str:
    try:
        return orjson.dumps(event, default=str).decode()
    except orjson.JSONEncodeError:  # a lone surrogate, say: a log line must never fail a call
        return orjson.dumps({str(key): ascii(value) for key, value in event.items()}).decode()


def configure(level: str, style: str = "auto") -> None:
    """Readable on a terminal and JSON otherwise, on stderr. An app's own structlog set-up is left alone."""
    if structlog.is_configured():
        return
    readable = style == "text" or (style == "auto" and sys.stderr.isatty())
    stamp: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="%H:%M:%S" if readable else "iso", utc=not readable),
        structlog.processors.format_exc_info,  # plain, as richer tracebacks show local variables
    ]
    render: Processor = (
        structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
        if readable
        else structlog.processors.JSONRenderer(_json)
    )
    structlog.configure(
        processors=[*stamp, render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processor=render, foreign_pre_chain=stamp))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
