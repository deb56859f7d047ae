"""Calls a tool for a client of `/mcp`. As in a run, the intent is recorded first and the outcome afterwards."""

import logging
from datetime import timedelta
from functools import partial
from typing import Any

from django.db import Error as DatabaseError
from django.utils import timezone

from ... import conf
from ...core.errors import ToolError
from ...core.jsonvalues import JSONObject
from ...core.tools.tool import Tool, ToolContext
from ...models import ServedCall
from ..infra.db import despite_outage, threads_share_data
from ..state import account_keys
from . import tool_threads
from .invoke_tool import call_on_thread, call_tool

logger = logging.getLogger(__name__)


def call_on_record(tool: Tool, arguments: JSONObject, user: Any) -> JSONObject:
    """Return `{"result": ...}` or `{"error": ...}`. Raise ToolError if the call was not made."""
    if refusal := tool_threads.refusal(tool.name):
        raise ToolError(refusal, code="tool_hangs")
    account = account_keys.of_user(user)
    deadline = timezone.now() + timedelta(seconds=tool.timeout)
    masked = conf.secrets().redact(arguments)
    row = ServedCall.objects.create(owner=user, account=account, tool=tool.name, arguments=masked, deadline=deadline)
    context = ToolContext(user=user, account=account, idempotency_key=str(row.pk), deadline=deadline.timestamp())
    if not threads_share_data():
        outcome = call_tool(tool, arguments, context)
        _store(row, outcome)
        return outcome
    return call_on_thread(tool, arguments, context, partial(_store, row))


def _store(row: ServedCall, outcome: JSONObject) -> None:
    ending = {"result": outcome.get("result"), "error": outcome.get("error"), "finished_at": timezone.now()}
    try:
        despite_outage(lambda: ServedCall.objects.filter(pk=row.pk).update(**ending))
    except DatabaseError as error:
        logger.error("The outcome of call %s could not be stored: %s", row.pk, type(error).__name__)
