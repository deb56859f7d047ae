"""How urgent a run is."""

from typing import Literal, get_args

Priority = Literal["interactive", "normal", "bulk"]
PRIORITIES: tuple[Priority, ...] = get_args(Priority)
"""The most urgent first."""
INTERACTIVE, NORMAL, BULK = PRIORITIES
