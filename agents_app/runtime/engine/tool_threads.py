"""Runs each tool call on a thread, and bounds the threads that nobody waits for any more.

Python cannot stop a thread, so a tool that hangs keeps its own until the process ends.
"""

import logging
import threading
from collections.abc import Callable

from ..infra import background

logger = logging.getLogger(__name__)

MAX_HUNG_PER_TOOL, MAX_ABANDONED = 10, 200
_lock = threading.Lock()
_abandoned: dict[threading.Thread, str | None] = {}
"""With each thread, its tool's name if it outlasted its timeout, and None if its run was only cancelled or lost."""


def start(tool: str, work: Callable[[], object]) -> threading.Thread:
    return background.spawn(f"tool {tool}", work)


def abandon(thread: threading.Thread, hung_tool: str | None) -> None:
    with _lock:
        _abandoned[thread] = hung_tool


def refusal(tool: str) -> str:
    """Return why this process may not start another call of the tool, or "" if it may."""
    with _lock:
        for thread in [each for each in _abandoned if not each.is_alive()]:
            del _abandoned[thread]
        hung, total = list(_abandoned.values()).count(tool), len(_abandoned)
    if hung < MAX_HUNG_PER_TOOL and total < MAX_ABANDONED:
        return ""
    logger.error('The tool "%s" is refused until hung calls return or this process restarts.', tool)
    stuck = f'{hung} earlier calls of "{tool}"' if hung >= MAX_HUNG_PER_TOOL else f"{total} earlier tool calls"
    return f"The call was not made, because {stuck} have still not returned."
