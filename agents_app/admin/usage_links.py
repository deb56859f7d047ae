"""The filters of the list of runs that the usage page's figures link to."""

from typing import Any

USAGE_FILTERS: list[Any] = []
