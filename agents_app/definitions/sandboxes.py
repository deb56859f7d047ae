"""Builds the sandbox that a code agent names, with the limits in the `AGENTS` setting."""

from .. import conf
from ..core.code.agent import CodeAgent
from ..core.sandbox import Limits
from ..core.sandbox.monty.sandbox import MontySandbox
from ..core.sandbox.protocol import Sandbox


def sandbox_for(agent: CodeAgent) -> Sandbox:
    """Return a sandbox that has started no process yet."""
    config = conf.config()
    return MontySandbox(Limits(seconds=config.code_seconds, memory_bytes=config.code_memory_mb * 10**6))
