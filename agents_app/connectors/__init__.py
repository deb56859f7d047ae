"""Runs declared tools against databases, HTTP services, Django models and MCP servers."""

from . import kinds  # noqa: F401  (Importing it registers the tool kinds.)
