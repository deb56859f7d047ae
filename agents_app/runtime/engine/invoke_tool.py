"""Calls one tool, and turns whatever it returns or raises into an outcome that can be stored."""

import logging
import time
import traceback
from collections.abc import Iterator
from typing import Any
from uuid import UUID

from ... import conf
from ...core.errors import AgentsError, shorten
from ...core.jsonvalues import JSONObject, as_text, clean, jsonable, read_items
from ...core.llm.types import Media
from ...core.tools.lazy import LazyToolResult
from ...core.tools.result import ToolResult
from ...core.tools.tool import Tool, ToolContext
from ..history import attachments
from ..infra import background
from ..infra.db import release_connections

logger = logging.getLogger(__name__)

MAX_RESULT_CHARACTERS = 10_000_000


def call_tool(tool: Tool, arguments: Any, context: ToolContext) -> JSONObject:
    """Call the tool, and return `{"result": ...}` or `{"error": {"code", "message"}}` with secrets masked."""
    secrets = conf.secrets()
    try:
        outcome = {"result": _storable(_with_references(tool.run(arguments, context), context))}
    except AgentsError as error:
        outcome = {"error": {"code": error.code, "message": clean(str(error.message))}}
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # Also SystemExit and CancelledError, which must not end the worker.
        logger.error(
            'The tool "%s" raised in run %s:\n%s', tool.name, context.run_id, secrets.redact(traceback.format_exc())
        )
        message = secrets.redact(clean(f"{type(error).__name__}: {error}"))
        outcome = {"error": {"code": "tool_error", "message": shorten(message, 2000)}}
    return {key: secrets.redact(value) for key, value in outcome.items()}


def call_outside_run(tool: Tool, arguments: JSONObject, user: Any) -> JSONObject:
    """Like `call_tool`, but on a thread, so that the caller can stop waiting at the tool's timeout."""
    context = ToolContext(user=user, deadline=time.time() + tool.timeout)
    outcomes: list[JSONObject] = []
    release_connections()
    background.spawn(f"tool {tool.name}", lambda: outcomes.append(call_tool(tool, arguments, context))).join(
        tool.timeout
    )
    message = f"The call did not finish within {tool.timeout:g} seconds. It may still take effect."
    return outcomes[0] if outcomes else {"error": {"code": "timeout", "message": message}}


def _with_references(value: Any, context: ToolContext) -> Any:
    """Store any Media that the tool returned, alone or in a list, and replace it with a reference."""
    if isinstance(value, list) and any(isinstance(item, Media) for item in value):
        return [_with_references(item, context) for item in value]
    if isinstance(value, Media) and context.run_id:
        return attachments.store(UUID(context.run_id), *attachments.read(value))
    return value


def _storable(value: Any) -> Any:
    value = value.as_plain() if isinstance(value, ToolResult) else value
    # Read a lazy result outside the `try`, so that an error in it is reported as the tool's failure.
    value = read_items(value) if isinstance(value, Iterator | LazyToolResult) else value
    try:
        result = jsonable(value)
    except Exception as error:
        # Report success. The tool has done its work, and an error would make the model call it again.
        return clean(f"The tool finished, but its result cannot be stored: {error}.")
    if len(text := as_text(result)) > MAX_RESULT_CHARACTERS:
        note = f"Cut: these are only the first {MAX_RESULT_CHARACTERS} characters."
        return {"truncated": True, "note": note, "text": text[:MAX_RESULT_CHARACTERS]}
    return result
