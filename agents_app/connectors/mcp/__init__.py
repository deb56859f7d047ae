"""The tools of other MCP servers. The SDK is optional and slow to import, so only an open session imports it."""

from . import kind  # noqa: F401  (Importing it registers the tool kind.)
from .asking import MISSING, check_server
from .listing import list_tools
from .sharing import sessions_for_run

__all__ = ["MISSING", "check_server", "list_tools", "sessions_for_run"]
