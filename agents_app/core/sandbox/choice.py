"""An agent's `sandbox` key. A class written before the key existed may use the name for something of its own."""

import difflib
import inspect
import logging
from typing import Any, get_args

from ..errors import ConfigurationError, shorten
from .protocol import SandboxName

logger = logging.getLogger(__name__)

_NAMES: tuple[SandboxName, ...] = get_args(SandboxName)


def sandbox_of(agent: Any) -> SandboxName:
    """Return the sandbox of an agent or its class. Only the class counts, because that is what a run pins."""
    given = _text(agent if isinstance(agent, type) else type(agent))
    return next((name for name in _NAMES if name == given), "monty")


def check_kind(sandbox: SandboxName, kind: str) -> None:
    if sandbox != "monty" and kind == "tool_calling":
        raise ConfigurationError(f'sandbox: "{sandbox}" is only for a code agent. Change the kind, or the sandbox.')


def check_class(cls: type, *, is_written: bool) -> None:
    """Refuse a misplaced or misspelt sandbox. Any other value is the class's own, and leaves it on Monty."""
    code_agent = next((each for each in reversed(cls.__mro__) if vars(each).get("kind") == "code"), None)
    if code_agent is None:
        check_kind(sandbox_of(cls), "tool_calling")
        return
    givers = [each for each in cls.__mro__ if "sandbox" in vars(each)]
    if len(givers) > 1 and givers[0] is code_agent:  # The default must not hide a mixin's member.
        cls.sandbox = vars(givers[1])["sandbox"]  # type: ignore[attr-defined]
    if (given := _text(cls)) in ("", *_NAMES):
        return
    if meant := difflib.get_close_matches(given[:40].strip().lower(), _NAMES, n=1, cutoff=0.75):
        raise ConfigurationError(f'sandbox: unknown value "{shorten(given, 40)}". Did you mean "{meant[0]}"?')
    if is_written:
        logger.warning('%s.sandbox is neither "monty" nor "cpython", so its code runs in Monty.', cls.__qualname__)


def _text(cls: type) -> str:
    """Return the class's `sandbox` if it is a string, without evaluating a descriptor or a lazy object."""
    given = inspect.getattr_static(cls, "sandbox", "")
    return given if issubclass(type(given), str) else ""
