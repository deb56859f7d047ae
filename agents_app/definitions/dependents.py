"""Refuses a change to definitions that would stop an agent from starting, or a connection's tool from working.

It compares snapshots from before and after the change. Each agent that reaches a changed row is put through the code
that starts a run. Only one that fails is also tried in the earlier snapshot, to see whether the change is to blame.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from django.db import connection, transaction

from .. import conf
from ..connectors.tools import build_tool
from ..core.errors import ConfigurationError, Conflict
from ..core.tools.tool import flatten
from ..models import AgentDefinition, Connection, Delegation, DelegationBackend, ModelProfile, ToolDefinition
from . import catalog, lookup, pinning, sandboxes
from .backends import checking, uses
from .catalog import Snapshot

_LOCK = zlib.crc32(b"agents_app definitions")
_MOST_REASONS, _MOST_NAMES = 10, 20
_OWN_CHOICES = ("provider", "model", "options", "fallbacks", "default_backend", "budget")
# No check of a start reads these. Leaving them out makes switching something off instant, and always possible.
_HARMLESS = ("description", "is_active", "is_restricted", "serve_mcp")

_Node = tuple[Any, Any]
"""A model, and a row's key. Agents, tools and backends go by name, because that is how Python code refers to them."""


@dataclass(frozen=True)
class Stopped:
    user: str
    """For example: the agent "triage"."""
    reason: str


class WouldBreak(Conflict):
    """The change would stop these users from working, and was undone."""

    code = "breaks_users"

    def __init__(self, stopped: list[Stopped]) -> None:
        self.stopped = stopped
        self.lines = _describe(stopped, "This would stop {}")
        super().__init__(" ".join([*self.lines, "Nothing was saved. Mend that first, or in the same file."]))


@dataclass
class Outcome:
    warnings: list[str] = field(default_factory=list)
    """Problems that the change adds, but that do not refuse it. Filled in when the block ends."""


_open: ContextVar[bool] = ContextVar("protected", default=False)


@contextmanager
def protected() -> Iterator[Outcome]:
    """Run the block in a transaction, and undo it and raise `WouldBreak` if it stops something that worked before.

    Blocks take turns, across processes. Enter this before locking any row. A nested block is judged with the outer one.
    """
    outcome = Outcome()
    with transaction.atomic():
        if _open.get():
            yield outcome
            return
        _wait_for_turn()
        before, token = Snapshot(), _open.set(True)
        try:
            yield outcome
        finally:
            _open.reset(token)
        if not transaction.get_rollback():
            with conf.cached():
                outcome.warnings = _judge(before, Snapshot())


def _wait_for_turn() -> None:
    """Take a lock until the transaction ends. Otherwise two changes, each fine alone, could break a user together."""
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_advisory_xact_lock(%s)", [_LOCK])
    else:  # Any write takes SQLite's one write lock, even if it matches no row.
        ModelProfile.objects.filter(pk=0).update(provider="")


def _judge(before: Snapshot, after: Snapshot) -> list[str]:
    """Raise `WouldBreak`, or return warnings."""
    changed = _changes(before, after)
    if not changed:
        return []
    affected = _with_users(changed, after)
    earlier, later = pinning.Rehearsal(before), pinning.Rehearsal(after)
    stopped, noted = list(_broken_tools(before, after, changed)), []
    stopped += [Stopped(*each) for each in checking.broken_cascades(before, after)]
    captured = []
    for label, name, is_saved in checking.changed_meanings(before, after):
        if is_saved:
            captured.append(f'For {label}, "{name}" now means this saved backend, and no longer the provider.')
        else:
            stopped.append(Stopped(label, f'Its code names the backend "{name}", which would then mean the provider.'))
    for label, old, new in _agents(before, after):
        if (AgentDefinition, new.name) not in affected and (ModelProfile, None) not in changed:
            continue
        if (problem := later.problem(new)) is None:
            continue
        known, was_on, is_on = earlier.problem(old), _is_on(before, old.name), _is_on(after, new.name)
        if known is None and was_on and is_on and not _is_own_choice(old, new, later):
            stopped.append(Stopped(label, problem.message))
        elif known is None or known.code != problem.code or (is_on and not was_on):
            noted.append(Stopped(label, problem.message))
    if stopped:
        raise WouldBreak(stopped)
    # Only a warning, because the workers may have what this process lacks.
    lacking = _describe(_without_sandbox(before, after), "Workers that are set up like this process cannot run {}")
    return [*captured, *_describe(noted, "For now, {} cannot start"), *lacking]


def _without_sandbox(before: Snapshot, after: Snapshot) -> list[Stopped]:
    """Return the agents that the change gives the CPython sandbox, if this process cannot start it."""
    had = {pk for pk, row in before.rows[AgentDefinition].items() if row.sandbox == "cpython"}
    names = [row.name for pk, row in after.rows[AgentDefinition].items() if row.sandbox == "cpython" and pk not in had]
    try:
        if names:
            sandboxes.cpython().check()
    except ConfigurationError as error:
        return [Stopped(f'the agent "{name}"', error.message) for name in names]
    return []


def _changes(before: Snapshot, after: Snapshot) -> set[_Node]:
    """Return what was added, changed or deleted. A renamed row is there under both names."""
    changed: set[_Node] = set()
    for model in catalog.MODELS:
        columns = [column.attname for column in model._meta.fields if column.name not in _HARMLESS]
        for pk in before.rows[model].keys() | after.rows[model].keys():
            old, new = before.rows[model].get(pk), after.rows[model].get(pk)
            if not (old and new) or _differ(old, new, columns):
                changed |= {_node(row, state) for row, state in ((old, before), (new, after)) if row}
    for agent in after.rows[AgentDefinition].values():
        has_other_tools = {tool.pk for tool in before.tools_of(agent)} != {tool.pk for tool in after.tools_of(agent)}
        if has_other_tools or (agent.is_active and not _is_on(before, agent.name)):
            changed.add((AgentDefinition, agent.name))
    return changed


def _differ(old: Any, new: Any, columns: Any) -> bool:
    # Compare as text, because 1 == True in Python and not in a schema.
    return any(repr(getattr(old, column)) != repr(getattr(new, column)) for column in columns)


def _node(row: Any, state: Snapshot) -> _Node:
    if isinstance(row, type):
        return AgentDefinition, row.name  # type: ignore[attr-defined]
    if isinstance(row, Delegation):
        return AgentDefinition, getattr(state.rows[AgentDefinition].get(row.parent_id), "name", None)
    if isinstance(row, ModelProfile):  # Any agent may use a profile. Only choosing its model shows which.
        return ModelProfile, None
    return type(row), row.pk if isinstance(row, Connection) else row.name


def _with_users(changed: set[_Node], state: Snapshot) -> set[_Node]:
    """Add everything that uses a changed row, at any depth."""
    users: dict[_Node, list[_Node]] = defaultdict(list)
    for user, used in _uses(state):
        users[used].append(user)
    found, waiting = set(changed), list(changed)
    while waiting:
        new = set(users[waiting.pop()]) - found
        found |= new
        waiting += new
    return found


def _uses(state: Snapshot) -> Iterator[tuple[_Node, _Node]]:
    for tool in state.rows[ToolDefinition].values():
        yield (ToolDefinition, tool.name), (Connection, tool.connection_id)
    for row in state.rows[AgentDefinition].values():
        agent = (AgentDefinition, row.name)
        yield from ((agent, (ToolDefinition, tool.name)) for tool in state.tools_of(row))
        for edge in state.delegations_of(row):
            yield agent, (AgentDefinition, edge.agent.name)
            yield agent, (DelegationBackend, edge.backend and edge.backend.name)
    yield from ((_node(use.holder, state), (DelegationBackend, use.name)) for use in uses.in_snapshot(state))
    for cls in catalog.classes():
        agent = (AgentDefinition, cls.name)
        with suppress(TypeError, AttributeError):  # A class this wrong cannot start, whatever changes.
            yield from ((agent, (ToolDefinition, getattr(tool, "name", tool))) for tool in flatten(cls.tools))
            yield from ((agent, (AgentDefinition, edge.agent_name)) for edge in cls.delegations)


def _agents(before: Snapshot, after: Snapshot) -> Iterator[tuple[str, Any, Any]]:
    """Yield the label, the old form and the new form of each agent that is in both snapshots."""
    for pk, row in after.rows[AgentDefinition].items():
        if row.kind != lookup.PYTHON and (old := before.rows[AgentDefinition].get(pk)):
            yield f'the agent "{old.name}"', old, row
    for cls in catalog.classes():
        yield f'the Python agent "{cls.name}"', cls, cls


def _is_on(state: Snapshot, name: str) -> bool:
    return getattr(state.named(AgentDefinition, name), "is_active", True)


def _is_own_choice(old: Any, new: Any, later: pinning.Rehearsal) -> bool:
    """Whether the agent was itself given a model that only lacks a key or a price, which may be added later."""
    if not (isinstance(new, AgentDefinition) and _differ(old, new, _OWN_CHOICES)):
        return False
    problem = later.problem(new, with_sub_agents=False)
    return problem is not None and problem.code in pinning.NOT_SET_UP


def _broken_tools(before: Snapshot, after: Snapshot, changed: set[_Node]) -> Iterator[Stopped]:
    """Yield the tools that a changed connection breaks, whether or not an agent has them."""
    for pk, row in after.rows[ToolDefinition].items():
        old = before.rows[ToolDefinition].get(pk)
        if not (old and old.is_active and row.is_active and (Connection, row.connection_id) in changed):
            continue
        if (problem := _tool_problem(after, row)) and not _tool_problem(before, old):
            yield Stopped(f'the tool "{old.name}"', problem)


def _tool_problem(state: Snapshot, row: ToolDefinition) -> str:
    try:
        build_tool(state.tool_spec(row))
    except ConfigurationError as error:
        return error.message
    return ""


def _describe(stopped: list[Stopped], wording: str) -> list[str]:
    """Return a sentence for each reason, which names the users that share it."""
    by_reason: dict[str, list[str]] = defaultdict(list)
    for each in stopped:
        by_reason[each.reason].append(each.user)
    reasons = list(by_reason)
    lines = [f"{wording.format(_listed(by_reason[reason]))}: {reason}" for reason in reasons[:_MOST_REASONS]]
    if others := [user for reason in reasons[_MOST_REASONS:] for user in by_reason[reason]]:
        lines.append(f"{wording.format(_listed(others))}, for other reasons.")
    return lines


def _listed(users: list[str]) -> str:
    *first, last = users if len(users) <= _MOST_NAMES else [*users[:_MOST_NAMES], f"{len(users) - _MOST_NAMES} more"]
    return f"{', '.join(first)} and {last}" if first else last
