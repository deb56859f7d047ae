"""A chat for the host's customers, who see an agent's answers and none of its work."""

from .view import ChatView

__all__ = ["ChatView"]
