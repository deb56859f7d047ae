"""Finds the process's tracer, and keeps its failures away from runs."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from opentelemetry import trace

from ... import conf, logs

logger = logging.getLogger(__name__)

_reported: set[type[Exception]] = set()


def active() -> trace.Tracer | None:
    """Return the tracer, or None if tracing is off."""
    try:
        provider = trace.get_tracer_provider()
        if type(provider) is trace.ProxyTracerProvider or conf.config().traces == "off":
            return None
        return _tracer_of(provider)
    except Exception as error:
        _report(error)
        return None


@lru_cache(maxsize=1)
def _tracer_of(provider: trace.TracerProvider) -> trace.Tracer | None:
    tracer = provider.get_tracer("agents_app")
    return None if isinstance(tracer, trace.NoOpTracer) else tracer


def takes_ids(tracer: trace.Tracer) -> bool:
    """Whether a span's id can be chosen. The API has no way to, but the SDK's tracer shows the parts that decide."""
    return hasattr(tracer, "id_generator") and hasattr(tracer, "sampler")


@contextmanager
def harmless() -> Iterator[None]:
    """Log an exception instead of raising it. Samplers and span processors are the host's code, and may raise."""
    try:
        yield
    except Exception as error:
        _report(error)


def _report(error: Exception) -> None:
    # Once for each type, because a broken processor fails at every span.
    if type(error) not in _reported:
        _reported.add(type(error))
        logger.error("Tracing failed, so spans are missing.", exc_info=logs.masked(error, conf.secrets().redact))
