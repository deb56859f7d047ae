"""Handles the tool calls of a run that must not have side effects, such as a trial's or a draft.

A call gets the outcome that the original run recorded. Failing that, it runs only if it is harmless.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.db.models import Q

from ...core.delegation import Delegation
from ...core.errors import Failure, ToolError
from ...core.jsonvalues import same
from ...core.memory import CallStatus
from ...core.tools.tool import Tool
from ...models import Run, ToolCall
from ..state import call_states, run_states
from ..state.policy import DIVERGED, policy_of
from ..state.transaction import Tree

_ANSWERED = (CallStatus.SUCCEEDED, CallStatus.FAILED, CallStatus.DENIED)


class RecordedCalls:
    """The tool calls that these runs made, including those of their sub-agents."""

    def __init__(self, sources: Iterable[Run]) -> None:
        calls = ToolCall.objects.filter(run__root__in={source.root_id for source in sources})
        self._made: dict[UUID, list[UUID]] = defaultdict(list)
        self._children: dict[UUID, UUID | None] = {}
        self.writes: dict[UUID, str] = {}
        for pk, run_id, child, name, has_effects, status in calls.values_list(
            "pk", "run", "child_run", "name", "has_effects", "status"
        ):
            self._made[run_id].append(pk)
            self._children[pk] = child
            if has_effects and status == CallStatus.SUCCEEDED:
                self.writes[pk] = name

    def of(self, run_id: UUID) -> set[UUID]:
        return self.with_all_below(self._made[run_id])

    def with_all_below(self, call_ids: Iterable[Any]) -> set[UUID]:
        found = set(call_ids)
        return found.union(*(self.of(child) for pk in found if (child := self._children.get(pk))))


@dataclass(frozen=True)
class Match:
    record: RecordedCalls
    calls: list[ToolCall]
    """The original's calls with the same name and arguments, earliest first."""
    is_harmless: bool


def match(run: Run, call: ToolCall, tool: Tool) -> Match:
    """Compare the call with the recorded ones. This runs the tool's validators, so call it without the lock."""
    # A delegation is harmless, because the child's own calls are intercepted too.
    harmless = isinstance(tool, Delegation) or (tool.read_only and not tool.needs_run)
    # Assume that a condition function needs approval, since it may have effects of its own.
    harmless = harmless and not (callable(tool.requires_approval) or tool.needs_approval(call.arguments))
    is_read = harmless and not isinstance(tool, Delegation)
    if not policy_of(run).replays(is_read=is_read) or (source := run.root.origin) is None:
        return Match(RecordedCalls([]), [], harmless)
    record = RecordedCalls([source])
    found = ToolCall.objects.filter(run__root=source.root_id, name=call.name, status__in=_ANSWERED)
    if isinstance(tool, Delegation):  # Two agents may use one name for different delegations.
        found = found.filter(run__agent=run.agent)
    wanted, own = _with_defaults(tool, call.arguments), record.of(source.pk)
    ordered = found.defer("result").order_by("finished_at", "position")
    alike = [each for each in ordered if each.pk in own and same(_with_defaults(tool, each.arguments), wanted)]
    return Match(record, alike, harmless)


def intercept(tree: Tree, run: Run, call: ToolCall, found: Match) -> bool:
    """Replay or refuse the call and return True, or return False if it may run for real."""
    if recorded := _first_unused(tree, run, found):
        values = {name: getattr(recorded, name) for name in ("result", "error_code", "error_message", "resolved")}
        values |= {name: getattr(recorded, name) for name in ("edited_arguments", "source_markers", "files")}
        call_states.move(tree, call, CallStatus(recorded.status), replay_of=recorded.pk, finished_at=tree.now, **values)
        return True
    if found.is_harmless:
        return False
    if not policy_of(run).gives_up:
        call_states.fail(tree, call, Failure(DIVERGED, "This call cannot be made now. Carry on without it."))
        return True
    failure = Failure(DIVERGED, f'It wanted to call "{call.name}", which may have side effects or need a person.')
    call_states.fail(tree, call, failure)
    run_states.cancel(tree, next(each for each in tree.lineage(run) if each.parent_call_id is None), failure)
    return True


def _first_unused(tree: Tree, run: Run, found: Match) -> ToolCall | None:
    """Each recorded call is replayed only once, so that a second refund is noticed. A draft counts for itself."""
    if not found.calls:
        return None
    whose = Q(run=run) if run.shadow == Run.Shadow.DRAFT else Q(run__root=tree.root, run__shadow=run.shadow)
    replayed = ToolCall.objects.filter(whose).exclude(replay_of=None)
    used = found.record.with_all_below(replayed.values_list("replay_of", flat=True))
    return next((each for each in found.calls if used.isdisjoint(found.record.with_all_below([each.pk]))), None)


def _with_defaults(tool: Tool, arguments: Any) -> Any:
    try:
        return tool.validate(arguments)
    except ToolError:
        return None
