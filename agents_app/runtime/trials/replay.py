"""What becomes of a call in a trial. No side effect gets past here, at any depth."""

from typing import Any

from ...core.delegation import Delegation
from ...core.errors import Failure, ToolError
from ...core.jsonvalues import same
from ...core.memory import CallStatus
from ...core.tools.tool import Tool
from ...models import Run, ToolCall
from .. import calls
from ..tree import Tree

DIVERGED = "diverged"
_ANSWERED = (CallStatus.SUCCEEDED, CallStatus.FAILED, CallStatus.DENIED)


def intercept(tree: Tree, run: Run, call: ToolCall, tool: Tool) -> bool:
    """Close the call, unless it may be made for real."""
    if recorded := _recorded(tree, run, call, tool):
        values = {name: getattr(recorded, name) for name in ("result", "error_code", "error_message", "resolved")}
        values["edited_arguments"] = recorded.edited_arguments
        calls.move(tree, call, CallStatus(recorded.status), replay_of=recorded.pk, finished_at=tree.now, **values)
        return True
    # A sub-agent's own calls come through here too.
    harmless = isinstance(tool, Delegation) or (tool.read_only and not tool.needs_run)
    if harmless and not tool.needs_approval(call.arguments):
        return False
    calls.fail(tree, call, Failure(DIVERGED, "This call cannot be made now. Carry on without it."))
    return True


def _recorded(tree: Tree, run: Run, call: ToolCall, tool: Tool) -> ToolCall | None:
    """The original's first like call that is still unused, so that a second refund does not pass as the first."""
    used = ToolCall.objects.filter(run__root=tree.root, replay_of__isnull=False).values("replay_of")
    found = ToolCall.objects.filter(run__in=_subtree(tree.root.origin), name=call.name, status__in=_ANSWERED)
    if isinstance(tool, Delegation):  # Its name means something only to its parent.
        found = found.filter(run__agent=run.agent)
    wanted = _filled(tool, call.arguments)
    candidates = found.exclude(pk__in=used).defer("result").order_by("finished_at", "position")
    return next((each for each in candidates if same(_filled(tool, each.arguments), wanted)), None)


def _filled(tool: Tool, arguments: Any) -> Any:
    try:
        return tool.validate(arguments)
    except ToolError:
        return None


def _subtree(top: Run | None) -> list[Any]:
    if top is None:
        return []
    found = [top.pk]
    for pk, parent in Run.objects.filter(root=top.root_id).order_by("depth").values_list("pk", "parent"):
        if parent in found:
            found.append(pk)
    return found
