"""Calls one tool, and turns whatever it returns or raises into an outcome that can be stored."""

import logging
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from uuid import UUID

from django.db import IntegrityError
from django.utils.crypto import salted_hmac

from ... import conf, logs
from ...core.errors import AgentsError, InvalidRequest, shorten
from ...core.jsonvalues import JSONObject, as_text, clean, read_items
from ...core.llm.types import Media
from ...core.memory import LONGEST_OBSERVATION
from ...core.tools import sources
from ...core.tools.context import calling_with
from ...core.tools.coroutines import AsyncItems, has_time_limit
from ...core.tools.lazy import LazyToolResult
from ...core.tools.plain import UnusableResult, plain
from ...core.tools.result import ToolResult
from ...core.tools.tool import Tool, ToolContext
from ..history import attachments
from ..history.guarded_files import File
from ..infra import own_connections
from ..infra.db import despite_outage, release_connections, threads_share_data
from ..state import account_keys
from . import tool_threads

logger = logging.getLogger(__name__)

MAX_RESULT_CHARACTERS = 10_000_000
NOT_STORED = "The tool finished, but its result cannot be stored."
_FileHook = Callable[[File], File] | None


def call_tool(tool: Tool, arguments: Any, context: ToolContext, before_storing: _FileHook = None) -> JSONObject:
    """Call the tool, and return `{"result": ...}` or `{"error": {"code", "message"}}` with secrets masked.

    Beside a result that holds sources, "sources" lists their markers. `before_storing` is given if the outcome is
    going to be guarded. An error's message, which is part of that outcome, then stays out of the log.
    """
    redact, before = conf.secrets().redact, has_time_limit.set(True)
    withheld = logs.withholds_messages.set(before_storing is not None)
    try:
        with calling_with(context):
            value = _with_references(_read(tool.run(arguments, context)), context, before_storing)
            with _marking_sources(context) as markers:
                result = redact(_storable(tool, value, context))
        return {"result": result, "sources": sorted(markers)} if markers else {"result": result}
    except AgentsError as error:
        message = shorten(redact(clean(str(error.message))), LONGEST_OBSERVATION)
        if error.code == UnusableResult.code:
            message = _reported(tool, message, context)
        return _error(error.code, message)
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # Also SystemExit and CancelledError, which must not end the worker.
        logger.error('The tool "%s" raised in run %s.', tool.name, context.run_id, exc_info=logs.masked(error, redact))
        return _error("tool_error", shorten(redact(clean(f"{type(error).__name__}: {error}")), 2000))
    finally:
        logs.withholds_messages.reset(withheld)
        has_time_limit.reset(before)


def call_outside_run(tool: Tool, arguments: JSONObject, user: Any) -> JSONObject:
    """Like `call_tool`, but on a thread, so that the caller can stop waiting at the tool's timeout."""
    if refusal := tool_threads.refusal(tool.name):
        return _error("tool_hangs", refusal)
    context = ToolContext(user=user, account=account_keys.of_user(user), deadline=time.time() + tool.timeout)
    return call_on_thread(tool, arguments, context)


def call_on_thread(
    tool: Tool, arguments: JSONObject, context: ToolContext, on_outcome: Callable[[JSONObject], object] | None = None
) -> JSONObject:
    """`on_outcome` runs on the tool's thread, so it also gets an outcome that comes after the timeout."""
    outcomes: list[JSONObject] = []

    def call() -> None:
        try:
            with own_connections.for_tool(tool.timeout):
                outcomes.append(call_tool(tool, arguments, context))
        finally:
            if outcomes and on_outcome:
                on_outcome(outcomes[0])

    release_connections()
    thread = tool_threads.start(tool.name, call)
    thread.join(tool.timeout)
    if outcomes:
        return outcomes[0]
    tool_threads.abandon(thread, tool.name)
    late = f"The call did not finish within {tool.timeout:g} seconds. It may still take effect."
    return _error("timeout", f"{late} Its id is {context.idempotency_key}." if on_outcome else late)


def _marking_sources(context: ToolContext) -> AbstractContextManager[set[str]]:
    """Within a run, a source always gets the same marker, so that a repeated call still has the same result."""
    if not context.run_id:
        return nullcontext(set())
    salt = f"agents_app.sources {context.run_id}"
    return sources.marking(lambda text: salted_hmac(salt, text, algorithm="sha256").digest())


def _error(code: str, message: str) -> JSONObject:
    return {"error": {"code": code, "message": message}}


def _with_references(value: Any, context: ToolContext, before_storing: _FileHook) -> Any:
    """Store any Media that the tool returned, alone or in a list, and replace it with a reference."""
    if isinstance(value, list | tuple) and any(isinstance(item, Media) for item in value):
        return [_with_references(item, context, before_storing) for item in value]
    if not (isinstance(value, Media) and context.run_id):
        return value
    try:
        file = attachments.from_tool(value)
        file = before_storing(file) if before_storing else file
        # The tool's own connection may be one too many for TOOL_CONNECTIONS.
        connection = own_connections.for_upkeep() if threads_share_data() else nullcontext()
        with attachments.uploaded(UUID(context.run_id), [file]) as [row], connection:
            despite_outage(row.save)
    except InvalidRequest as error:
        return f"The tool finished, but its file cannot be stored. {error.message}"
    except IntegrityError:
        return "The tool finished, but its run has been deleted."
    except Exception as error:
        # Report success. The tool has done its work, and an error would make the model call it again.
        logger.error("A tool's file could not be stored.", exc_info=logs.masked(error, conf.secrets().redact))
        return f"The tool finished, but its file cannot be stored: {type(error).__name__}."
    return attachments.reference(row)


def _read(value: Any) -> Any:
    """Read a lazy result. That runs the tool's own code, so an error in it is the tool's failure."""
    if isinstance(value, ToolResult):
        return value.as_plain()
    items = read_items(value) if isinstance(value, Iterator | LazyToolResult) else value
    if isinstance(value, Generator | AsyncItems):
        value.close()  # If it was cut short, let it clean up while the tool still has its connection.
    return items


def _reported(tool: Tool, problem: str, context: ToolContext, logged: str = "") -> str:
    """Log a result that cannot be used, for the tool's author. Return what to tell the model."""
    logged = logged or problem
    logger.error('The result of the tool "%s" cannot be stored in run %s. %s', tool.name, context.run_id, logged)
    advice = "Do not call it again." if tool.read_only else "What it did stays done, so do not call it again."
    return f"{problem} Only the tool's author can fix this. {advice}"


def _storable(tool: Tool, value: Any, context: ToolContext) -> Any:
    try:
        result = plain(value)
    except Exception as error:
        if tool.read_only:
            raise
        # Report success. The tool has done its work, and an error would make the model call it again.
        problem = str(error) if isinstance(error, UnusableResult) else f"{type(error).__name__}: {error}."
        problem = shorten(conf.secrets().redact(clean(problem)), 2000)
        is_withheld = logs.withholds_messages.get() and not isinstance(error, UnusableResult)
        return f"{NOT_STORED} {_reported(tool, problem, context, type(error).__name__ if is_withheld else '')}"
    if len(text := as_text(result)) > MAX_RESULT_CHARACTERS:
        note = f"Cut: these are only the first {MAX_RESULT_CHARACTERS} characters."
        return {"truncated": True, "note": note, "text": text[:MAX_RESULT_CHARACTERS]}
    return result
