"""Runs declared tools against databases, HTTP services, Django models and MCP servers."""

from . import kinds, mcp  # noqa: F401  (Importing them registers the tool kinds.)
