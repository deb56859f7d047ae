"""The tools and agents that are offered over MCP, and what calling one does."""

import logging
from typing import Any

from .. import access, asgi, conf, runs
from ..connectors.tools import build_tool
from ..core.delegation import Delegation
from ..core.errors import AgentsError, ConfigurationError, ToolError, shorten, suggest
from ..core.jsonvalues import JSONObject, jsonable
from ..core.tools.tool import Tool
from ..definitions import lookup
from ..models import AgentDefinition, Run, ToolDefinition
from ..runtime.control import wait
from ..runtime.engine import served_call
from ..runtime.infra import worker_health

logger = logging.getLogger(__name__)


def offered(user: Any) -> dict[str, Tool]:
    """Return the tools and agents whose rows have `serve_mcp` set.

    If an agent and a tool share a name, the tool wins.
    """
    chosen = {"serve_mcp": True, "is_active": True}
    found: dict[str, Tool] = {}
    # A group that is granted single agents gets those and nothing else.
    tools = ToolDefinition.objects.filter(**chosen) if user.has_perm(access.START) else ()
    row: Any
    for row in (*access.runnable_agents(user).filter(**chosen), *tools):
        try:
            tool = _agent_as_tool(row) if isinstance(row, AgentDefinition) else build_tool(lookup.find_tool(row))
        except ConfigurationError as error:
            logger.warning('"%s" is not served over MCP: %s', row.name, error)
            continue
        if isinstance(tool, Delegation) or not tool.needs_run:
            found[tool.name] = tool
    return found


def call(request: Any, name: str, arguments: JSONObject) -> JSONObject:
    """Call a tool or run an agent. Return `{"result": ...}` or `{"error": {"code", "message"}}`."""
    try:
        tools = offered(request.user)
        if name not in tools:
            raise ToolError(f'Unknown tool "{shorten(name, 80)}". {suggest(name, tools)}', code="unknown_tool")
        tool, arguments = tools[name], _storable(arguments)
        if isinstance(tool, Delegation):
            return {"result": _run_agent(request, tool, arguments)}
        tool.validate(arguments)
        if tool.needs_approval(arguments):
            raise ToolError("This call needs a person's approval, so only an agent can make it.", code="needs_approval")
        return served_call.call_on_record(tool, arguments, request.user)
    except AgentsError as error:
        return {"error": {"code": error.code, "message": access.message_for(request.user, error)}}
    except Run.DoesNotExist:
        return {"error": {"code": "not_found", "message": "The run was erased before it could answer."}}


def _storable(arguments: JSONObject) -> JSONObject:
    try:
        plain: JSONObject = jsonable(arguments)
    except ValueError as error:
        raise ToolError(f"The arguments cannot be used: {error}.", code="invalid_arguments") from None
    return plain


def _agent_as_tool(row: AgentDefinition) -> Delegation:
    delegation = Delegation(row.name)
    delegation.description = lookup.delegation_spec(delegation)[0].description
    return delegation


def _run_agent(request: Any, agent: Delegation, arguments: JSONObject) -> Any:
    task, inputs = agent.brief(arguments)
    run = runs.start(agent.name, task, inputs=inputs, user=request.user)
    seconds = conf.config().mcp_wait_seconds
    if reason := worker_health.stall_notice(run) or wait.wait_for(run, seconds, asgi.hung_up(request)):
        page = request.build_absolute_uri(run.get_absolute_url())
        raise ToolError(f"{reason} The run goes on at {page}, so do not start it again.", code="unfinished")
    if run.status != Run.Status.SUCCEEDED:
        raise ToolError(run.error_message or "The run was cancelled.", code=run.error_code or "cancelled")
    return run.output
