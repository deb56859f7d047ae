from . import agents, backends, runs, tools, trials, usage, webhooks  # noqa: F401
