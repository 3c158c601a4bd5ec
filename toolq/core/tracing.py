"""OpenTelemetry spans, under the GenAI conventions. With no tracer provider, nothing is imported or made."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

_IS_IN_THE_ENVIRONMENT = "OTEL_PYTHON_TRACER_PROVIDER" in os.environ


def enabled() -> bool:
    """Whether the app has set a tracer provider. That the API is imported says nothing: FastAPI does it."""
    trace: Any = sys.modules.get("opentelemetry.trace")
    if getattr(trace, "_TRACER_PROVIDER", True) is None and not _IS_IN_THE_ENVIRONMENT:
        return False  # asking for the provider would read the environment, for every call
    get_provider = getattr(trace, "get_tracer_provider", None)  # absent while another thread is importing it
    return get_provider is not None and not isinstance(get_provider(), trace.ProxyTracerProvider)


@contextmanager
def span(operation: str, subject: str, attributes: Mapping[str, Any], parent: str = "") -> Iterator[Any]:
    """A current span, under the W3C `parent` if there is one. Call it only if `enabled()`."""
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    with trace.get_tracer("toolq").start_as_current_span(
        f"{operation} {subject}",
        context=TraceContextTextMapPropagator().extract({"traceparent": parent}) if parent else None,
        kind=trace.SpanKind.INTERNAL if operation == "execute_tool" else trace.SpanKind.CLIENT,
        attributes={"gen_ai.operation.name": operation, **{k: v for k, v in attributes.items() if v}},
        record_exception=False,  # messages carry URLs and secrets
        set_status_on_exception=False,
    ) as current:
        try:
            yield current
        except BaseException as error:
            mark_failed(current, type(error).__name__)
            raise


def mark_failed(current: Any, error_type: str) -> None:
    from opentelemetry.trace import StatusCode

    current.set_attribute("error.type", error_type)
    current.set_status(StatusCode.ERROR)


def traceparent() -> str | None:
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier)
    return carrier.get("traceparent")
