"""What an agent reaches through its delegations, from a few queries and without building any spec."""

from collections import defaultdict
from typing import Any

from ... import access
from ...definitions import lookup
from ...definitions.backends import names
from ...models import AgentDefinition, Connection, Delegation, DelegationBackend, ToolDefinition


def below(agent: AgentDefinition) -> list[tuple[int, int | None]]:
    """Return the keys of the sub-agent and the backend of each stored delegation in the agent's tree."""
    edges = defaultdict(list)
    for parent, *edge in Delegation.objects.values_list("parent", "agent", "backend"):
        edges[parent].append(tuple(edge))
    found: list[Any] = edges.pop(agent.pk, [])
    for sub_agent, _ in found:  # The list grows while it is read.
        found += edges.pop(sub_agent, [])
    return found


def can_export(user: Any, row: Any) -> bool:
    """Whether the user may view every kind of definition that the row's export would hold."""
    hidden = {model for model in (ToolDefinition, Connection, DelegationBackend) if not access.can_view(user, model)}
    if not hidden or not isinstance(row, AgentDefinition):
        return not (Connection in hidden and getattr(row, "connection_id", None))
    edges = below(row)
    tree = {row.pk, *(agent for agent, _ in edges)}
    tools = ToolDefinition.objects.filter(agents__in=tree)
    held = {
        ToolDefinition: tools.exclude(kind=lookup.PYTHON).exists(),
        Connection: tools.exclude(connection=None).exists(),
        DelegationBackend: any(backend for _, backend in edges) or _names_a_backend(tree),
    }
    return not any(held[model] for model in hidden)


def _names_a_backend(agents: set[int]) -> bool:
    """Whether one of these agents has a saved backend as its default, or as a draft."""
    references = [
        *AgentDefinition.objects.filter(pk__in=agents).values_list("default_backend", flat=True),
        *Delegation.objects.filter(parent__in=agents).values_list("inline_backend", flat=True),
    ]
    return DelegationBackend.objects.filter(name__in=[x for each in references for x in names.found_in(each)]).exists()
