"""The tools and agents that are offered over MCP, and what calling one does."""

import logging
import time
from typing import Any

from .. import conf, runs
from ..connectors.tools import build_tool
from ..core.delegation import Delegation
from ..core.errors import AgentsError, ConfigurationError, ToolError, suggest
from ..core.jsonvalues import JSONObject
from ..core.tools.tool import Tool, ToolContext
from ..models import AgentDefinition, Approval, Run, ToolDefinition
from ..runtime import definitions, execution, presence, threads
from ..runtime.database import release_connections

logger = logging.getLogger(__name__)
_POLL_SECONDS = 0.1


def offered() -> dict[str, Tool]:
    """Nothing, until rows say so. Where an agent and a tool share a name, the tool is offered."""
    chosen = {"serve_mcp": True, "is_active": True}
    found: dict[str, Tool] = {}
    row: Any
    for row in (*AgentDefinition.objects.filter(**chosen), *ToolDefinition.objects.filter(**chosen)):
        try:
            tool = _agent_as_tool(row) if isinstance(row, AgentDefinition) else build_tool(definitions.find_tool(row))
        except ConfigurationError as error:
            logger.warning('"%s" is not served over MCP: %s', row.name, error)
            continue
        if isinstance(tool, Delegation) or not tool.needs_run:
            found[tool.name] = tool
    return found


def call(request: Any, name: str, arguments: JSONObject) -> JSONObject:
    """The outcome, as `{"result": ...}` or `{"error": {"code", "message"}}`."""
    try:
        tools = offered()
        if name not in tools:
            raise ToolError(f'Unknown tool "{name}". {suggest(name, tools)}', code="unknown_tool")
        tool = tools[name]
        if isinstance(tool, Delegation):
            return {"result": _run_agent(request, tool, arguments)}
        tool.validate(arguments)
        if tool.needs_approval(arguments):
            raise ToolError("This call needs a person's approval, so only an agent can make it.", code="needs_approval")
        return _call_tool(tool, arguments, request.user)
    except AgentsError as error:
        return {"error": vars(error.failure)}


def _agent_as_tool(row: AgentDefinition) -> Delegation:
    delegation = Delegation(row.name)
    delegation.description = definitions.delegation_spec(delegation)[0].description
    return delegation


def _call_tool(tool: Tool, arguments: JSONObject, user: Any) -> JSONObject:
    context = ToolContext(user=user, deadline=time.time() + tool.timeout)
    outcomes: list[JSONObject] = []
    release_connections()
    threads.spawn(f"tool {tool.name}", lambda: outcomes.append(execution.call_tool(tool, arguments, context))).join(
        tool.timeout
    )
    if not outcomes:
        raise ToolError(
            f"The call did not finish within {tool.timeout:g} seconds. It may still take effect.", code="timeout"
        )
    return outcomes[0]


def _run_agent(request: Any, agent: Delegation, arguments: JSONObject) -> Any:
    task, inputs = agent.brief(arguments)
    run = runs.start(agent.name, task, inputs=inputs, user=request.user)
    deadline = time.monotonic() + conf.config().mcp_wait_seconds
    while not run.is_finished:
        if reason := _reason_to_stop_waiting(run, deadline):
            page = request.build_absolute_uri(run.get_absolute_url())
            raise ToolError(f"{reason} The run goes on at {page}, so do not start it again.", code="unfinished")
        release_connections()
        time.sleep(_POLL_SECONDS)
        run.refresh_from_db()
    if run.status != Run.Status.SUCCEEDED:
        raise ToolError(run.error_message or "The run was cancelled.", code=run.error_code or "cancelled")
    return run.output


def _reason_to_stop_waiting(run: Run, deadline: float) -> str:
    if Approval.objects.filter(run__root=run, decision="").exists():
        return "The agent is waiting for a person."
    return "The agent has not finished yet." if time.monotonic() > deadline else presence.notice(run)
