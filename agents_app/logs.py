"""Every log record gets `agent_run`: the id of the run that is being worked on, or "-"."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_current_run: ContextVar[str] = ContextVar("current_run", default="-")


@contextmanager
def for_run(run_id: object) -> Iterator[None]:
    token = _current_run.set(str(run_id))
    try:
        yield
    finally:
        _current_run.reset(token)


def install() -> None:
    make = logging.getLogRecordFactory()

    def with_run(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make(*args, **kwargs)
        record.agent_run = _current_run.get()
        return record

    logging.setLogRecordFactory(with_run)
