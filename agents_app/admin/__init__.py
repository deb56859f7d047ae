from . import definitions, runs  # noqa: F401
