"""Refuses calls to tools and sub-agents that are switched off, so that nobody is asked to approve one."""

import json
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.db.models import Exists, Q, QuerySet, TextField
from django.db.models.functions import Cast

from ...core.delegation import Delegation
from ...core.errors import ConfigurationError, Failure
from ...core.jsonvalues import JSONObject
from ...core.tools.tool import Tool
from ...definitions import lookup, pinning
from ...definitions.compile import pinned_spec
from ...models import AgentDefinition, Approval, ToolDefinition
from ..state import call_states, run_states
from ..state.transaction import Tree, TreeBusy, locked

_BATCH = 200
_MODELS: dict[str, type[AgentDefinition | ToolDefinition]] = {"tool": ToolDefinition, "agent": AgentDefinition}


def refusal(tree: Tree, pins: JSONObject, tool: Tool) -> Failure | None:
    noun, name = ("agent", tool.agent_name) if isinstance(tool, Delegation) else ("tool", tool.name)
    if noun == "tool" and not tree.any_tool_is_off:
        return None
    return None if lookup.is_active(_MODELS[noun], name, pinning.row_id(pins, noun, name)) else _failure(noun, name)


def withdraw_approvals(root_id: UUID | None = None) -> None:
    """Fail the calls that were already waiting for a person when their tool or sub-agent was switched off.

    A call with an unknown outcome goes on waiting, because a person must still find out what it did.
    """
    waiting = Approval.objects.filter(decision="").exclude(kind=Approval.Kind.UNKNOWN_OUTCOME).order_by()
    waiting = waiting.filter(run__root=root_id) if root_id else waiting
    # Runs of the same definitions have the same pins, so there are few kinds however many calls wait.
    waiting = waiting.annotate(pins=Cast("run__root__pins", TextField()))
    for kind, failure in _refused(waiting):
        refused = waiting.filter(kind)
        for root in set(refused.values_list("run__root", flat=True)[:_BATCH]):
            with suppress(TreeBusy), locked(root, wait=False) as tree:
                for approval in refused.filter(run__root=root).select_related("call__step"):
                    call_states.fail(tree, approval.call, failure)
                    tree.update(approval, decision="cancelled", decided_at=tree.now, note=failure.message)
                    run_states.requeue_if_waiting(tree, tree.run(approval.run_id))


def _refused(waiting: QuerySet[Any]) -> list[tuple[Q, Failure]]:
    """Return a filter and the failure for each kind of waiting call that is refused."""
    off = {noun: model.objects.filter(is_active=False).order_by() for noun, model in _MODELS.items()}
    suspects = waiting.filter(Exists(off["tool"]) | Exists(off["agent"]))
    if not (kinds := list(suspects.values_list("run__version", "call__name", "pins").distinct())):
        return []
    ids_off = {noun: dict(rows.values_list("name", "pk")) for noun, rows in off.items()}
    found = []
    for version, called, pins in kinds:
        with suppress(ConfigurationError):  # A version that only newer code can read is left to a newer worker.
            # Only a version's spec says which agent a call's name stands for.
            agent = next((each.agent for each in pinned_spec(version).delegations if each.tool_name == called), None)
            noun, name = ("agent", agent) if agent else ("tool", called)
            if name in ids_off[noun] or pinning.row_id(json.loads(pins), noun, name) in ids_off[noun].values():
                found.append((Q(run__version=version, call__name=called, pins=pins), _failure(noun, name)))
    return found


def _failure(noun: str, name: str) -> Failure:
    return Failure("inactive", f'The {noun} "{name}" is switched off.')
