"""Every log record gets `agent_run`: the id of the run that is being worked on, or "-"."""

import logging
from contextvars import ContextVar
from typing import Any

current_run: ContextVar[str] = ContextVar("current_run", default="-")


def install() -> None:
    make = logging.getLogRecordFactory()

    def with_run(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make(*args, **kwargs)
        record.agent_run = current_run.get()
        return record

    logging.setLogRecordFactory(with_run)
