"""Turns on the export of traces if the environment names a collector. Otherwise the SDK is never imported."""

import logging
import os
from typing import Any

from asgiref.sync import sync_to_async
from celery import signals
from opentelemetry import trace

logger = logging.getLogger(__name__)

_providers: list[Any] = []


def set_up() -> None:
    endpoint = _variable("ENDPOINT")
    if not endpoint or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        return
    # Problems are only logged. A platform may set these variables for every program that it runs.
    if problem := _start_exporting(endpoint):
        logger.error("No traces are exported. %s", problem)


def _variable(name: str) -> str:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")


def _problem_with(endpoint: str) -> str:
    if not endpoint.lower().startswith(("http://", "https://")):
        return "OTEL_EXPORTER_OTLP_ENDPOINT must start with http:// or https://."
    if _variable("PROTOCOL") not in ("", "http/protobuf"):
        return "OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf, which collectors usually take on port 4318."
    return ""


def _start_exporting(endpoint: str) -> str:
    """Return the problem, if there is one."""
    try:
        if not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            return ""  # A launcher such as opentelemetry-instrument has set its own.
        if problem := _problem_with(endpoint):
            return problem
        from .otlp import build_provider

        provider = build_provider(has_timeout=bool(_variable("TIMEOUT")))
    except ImportError:
        return 'OTEL_EXPORTER_OTLP_ENDPOINT is set, but the extra is missing: pip install "django-agents-app[otel]".'
    except Exception as error:  # The SDK raises several types, some of them while it is imported.
        return f"An OTEL_ variable is wrong: {error!r}"
    trace.set_tracer_provider(provider)
    _providers.append(provider)
    return ""


# The provider flushes itself at exit, but a prefork child ends without running exit handlers. And by then an embedded
# worker has lost its pool, so it would log a traceback for a message that came during the wait.
@signals.worker_shutdown.connect
@signals.worker_process_shutdown.connect
def flush(**kwargs: Any) -> None:
    for provider in _providers:
        provider.force_flush()


def flushing_at_shutdown(application: Any) -> Any:
    """Wrap an ASGI application. After SIGTERM, uvicorn too ends without running exit handlers."""

    async def with_lifespan(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "lifespan":
            await application(scope, receive, send)
            return
        await receive()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await sync_to_async(flush, thread_sensitive=False)()
        await send({"type": "lifespan.shutdown.complete"})

    return with_lifespan if _providers else application
