"""The usage page, and the limits on accounts."""

from . import limits, page  # noqa: F401
