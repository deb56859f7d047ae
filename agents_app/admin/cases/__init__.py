"""Case sets and their cases in the admin."""

from . import pages  # noqa: F401
