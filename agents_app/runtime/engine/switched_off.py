"""Refuses calls to tools and sub-agents that are switched off, so that nobody is asked to approve one."""

from contextlib import suppress
from uuid import UUID

from django.db.models import Exists, Q, QuerySet

from ...core.delegation import Delegation
from ...core.errors import ConfigurationError, Failure
from ...core.tools.tool import Tool
from ...definitions import lookup
from ...definitions.compile import pinned_spec
from ...models import AgentDefinition, Approval, ToolDefinition
from ..state import call_states, run_states
from ..state.transaction import Tree, TreeBusy, locked

_BATCH = 200


def refusal(tree: Tree, tool: Tool) -> Failure | None:
    if isinstance(tool, Delegation):
        return None if lookup.is_active(AgentDefinition, tool.agent_name) else _failure("agent", tool.agent_name)
    is_off = tree.any_tool_is_off and not lookup.is_active(ToolDefinition, tool.name)
    return _failure("tool", tool.name) if is_off else None


def withdraw_approvals(root_id: UUID | None = None) -> None:
    """Fail the calls that were already waiting for a person when their tool or sub-agent was switched off.

    A call with an unknown outcome goes on waiting, because a person must still find out what it did.
    """
    waiting = Approval.objects.filter(decision="").exclude(kind=Approval.Kind.UNKNOWN_OUTCOME).order_by()
    waiting = waiting.filter(run__root=root_id) if root_id else waiting
    for version, name, failure in _refused(waiting):
        refused = waiting.filter(run__version=version, call__name=name)
        for root in set(refused.values_list("run__root", flat=True)[:_BATCH]):
            with suppress(TreeBusy), locked(root, wait=False) as tree:
                for approval in refused.filter(run__root=root).select_related("call__step"):
                    call_states.fail(tree, approval.call, failure)
                    tree.update(approval, decision="cancelled", decided_at=tree.now, note=failure.message)
                    run_states.requeue_if_waiting(tree, tree.run(approval.run_id))


def _refused(waiting: QuerySet[Approval]) -> list[tuple[str, str, Failure]]:
    """Return the agent's version, the call's name and the failure, for each kind of waiting call that is refused."""
    tools, agents = (model.objects.filter(is_active=False).order_by() for model in (ToolDefinition, AgentDefinition))
    # Only a version's spec says which agent a call's name stands for.
    suspects = waiting.filter(Q(call__name__in=tools.values("name")) | Q(Exists(agents)))
    if not (kinds := list(suspects.values_list("run__version", "call__name").distinct())):
        return []
    tools_off, agents_off = (set(rows.values_list("name", flat=True)) for rows in (tools, agents))
    found = []
    for version, name in kinds:
        with suppress(ConfigurationError):  # A version that only newer code can read is left to a newer worker.
            agent = next((each.agent for each in pinned_spec(version).delegations if each.tool_name == name), None)
            if agent in agents_off:
                found.append((version, name, _failure("agent", agent)))
            elif agent is None and name in tools_off:
                found.append((version, name, _failure("tool", name)))
    return found


def _failure(noun: str, name: str | None) -> Failure:
    return Failure("inactive", f'The {noun} "{name}" is switched off.')
