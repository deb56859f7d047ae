"""Every log record gets `agent_run`, the id of the run in hand or "-". Exceptions are logged without secrets."""

import linecache
import logging
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import TracebackType
from typing import Any

_current_run: ContextVar[str] = ContextVar("current_run", default="-")
withholds_messages: ContextVar[bool] = ContextVar("withholds_messages", default=False)
"""True in a tool call whose outcome is going to be guarded, since an error's message is part of that outcome."""


@contextmanager
def for_run(run_id: object) -> Iterator[None]:
    token = _current_run.set(str(run_id))
    try:
        yield
    finally:
        _current_run.reset(token)


def masked(error: BaseException, redact: Callable[[str], str]) -> BaseException:
    """Return the error for use as `exc_info`.

    If it or one of its causes shows a secret, return a masked copy. The copy keeps the type's name and the traceback,
    by which error trackers group.
    """
    if withholds_messages.get():
        error = _named_like(error, "[withheld]").with_traceback(error.__traceback__)
    whole = "".join(traceback.format_exception(error))
    if redact(whole) == whole:
        return error
    copy = _named_like(error, redact(str(error)))
    if cause := error.__cause__ or error.__context__:
        copy.add_note(redact(f"Caused by:\n{''.join(traceback.format_exception(cause))}"))
    frames = None
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        # Leave out a frame whose line of source spells a secret.
        if redact(source := linecache.getline(frame.f_code.co_filename, line)) == source:
            frames = TracebackType(frames, frame, -1, line)
    return copy.with_traceback(frames)


def _named_like(error: BaseException, message: str) -> BaseException:
    kind = type(error)
    copy: BaseException = type(kind.__name__, (Exception,), {"__module__": kind.__module__})(message)
    return copy


def install() -> None:
    make = logging.getLogRecordFactory()

    def with_run(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make(*args, **kwargs)
        record.agent_run = _current_run.get()
        return record

    logging.setLogRecordFactory(with_run)
