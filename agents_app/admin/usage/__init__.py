"""The usage page."""

from . import page  # noqa: F401
