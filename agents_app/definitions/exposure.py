"""Says what an agent's chat lets strangers do, so that nobody opens one unawares."""

from ..core.delegation import Delegation
from ..core.errors import ConfigurationError
from ..core.tools.tool import flatten
from . import lookup, pinning
from .compile import agent_class

_MOST_NAMED = 10
_WHO = {"users": "anyone who is logged in", "public": "anyone, without logging in"}


def describe(audience: str) -> str:
    return f"is open to chat for {_WHO[audience]}. They need no permission to use it, with its tools and sub-agents."


def side_effect_warnings(source: lookup.Source) -> list[str]:
    """Warn of the tools that change something, and that a visitor can have a public agent call without approval."""
    if source.chat != "public":
        return []
    try:
        names = _unapproved(source)
    except ConfigurationError:
        return []  # It cannot start, which is reported elsewhere.
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    warning = (
        f'Any visitor can talk "{source.name}" into calling these tools, which have side effects and need no approval: '
        f"{', '.join(names[:_MOST_NAMED])}{more}. Require approval for them, or mark those that only read."
    )
    return [warning] if names else []


def _unapproved(source: lookup.Source) -> list[str]:
    specs = pinning.reachable(source)
    reached, found = [source.name], set()
    for name in reached:  # The list grows.
        cls = agent_class(specs[name])
        for tool in (*flatten(cls.tools), *cls.delegations):
            if tool.requires_approval is not False:
                continue
            if isinstance(tool, Delegation):
                if tool.agent_name not in reached:
                    reached.append(tool.agent_name)
            elif not tool.read_only:
                found.add(tool.name)
    return sorted(found)
