from . import agents, backends, callbacks, runs, served_calls, tools, trials, usage, webhooks  # noqa: F401
