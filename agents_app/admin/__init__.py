from . import agents, backends, runs, served_calls, tools, trials, usage, webhooks  # noqa: F401
