"""Calls a tool for a client of `/mcp`. As in a run, the intent is recorded first and the outcome afterwards."""

import logging
from datetime import timedelta
from typing import Any

from django.db import Error as DatabaseError
from django.utils import timezone

from ... import conf
from ...core.errors import ToolError
from ...core.jsonvalues import JSONObject
from ...core.tools.tool import Tool, ToolContext
from ...models import ServedCall
from ..infra import own_connections
from ..infra.db import despite_outage, release_connections, threads_share_data
from . import tool_threads
from .invoke_tool import call_tool

logger = logging.getLogger(__name__)


def call_on_record(tool: Tool, arguments: JSONObject, user: Any) -> JSONObject:
    """Return `{"result": ...}` or `{"error": ...}`. Raise ToolError if the call was not made, or is late."""
    if refusal := tool_threads.refusal(tool.name):
        raise ToolError(refusal, code="tool_hangs")
    deadline = timezone.now() + timedelta(seconds=tool.timeout)
    masked = conf.secrets().redact(arguments)
    row = ServedCall.objects.create(owner=user, tool=tool.name, arguments=masked, deadline=deadline)
    context = ToolContext(user=user, idempotency_key=str(row.pk), deadline=deadline.timestamp())
    if not threads_share_data():
        outcome = call_tool(tool, arguments, context)
        _store(row, outcome)
        return outcome
    outcomes: list[JSONObject] = []

    # The tool's thread stores the outcome, so that one which comes after the timeout is kept too.
    def call() -> None:
        try:
            with own_connections.for_tool(tool.timeout):
                outcomes.append(call_tool(tool, arguments, context))
        finally:
            if outcomes:
                _store(row, outcomes[0])

    release_connections()
    thread = tool_threads.start(tool.name, call)
    thread.join(tool.timeout)
    if outcomes:
        return outcomes[0]
    tool_threads.abandon(thread, tool.name)
    raise ToolError(
        f"The call did not finish within {tool.timeout:g} seconds. It may still take effect. Its id is {row.pk}.",
        code="timeout",
    )


def _store(row: ServedCall, outcome: JSONObject) -> None:
    ending = {"result": outcome.get("result"), "error": outcome.get("error"), "finished_at": timezone.now()}
    try:
        despite_outage(lambda: ServedCall.objects.filter(pk=row.pk).update(**ending))
    except DatabaseError as error:
        logger.error("The outcome of call %s could not be stored: %s", row.pk, type(error).__name__)
