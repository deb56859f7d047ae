from . import agents, backends, runs, tools, usage  # noqa: F401
