from . import agents, backends, callbacks, cases, runs, served_calls, tools, trials, usage, webhooks  # noqa: F401
from .host.inline import RunsInline

__all__ = ["RunsInline"]
