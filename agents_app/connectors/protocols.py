"""What a team implements to run SQL or HTTP tools through a client of its own."""

from collections.abc import Awaitable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

Rows = Iterable[Mapping[str, Any]] | int | None


@runtime_checkable
class SqlConnector(Protocol):
    """It may also have a `dialect`, which decides what counts as quoted text and how an empty list is written."""

    def execute(self, sql: str, params: dict[str, Any], /) -> Rows | Awaitable[Rows]:
        """Run one statement with each `:name` bound. Return its rows, or for a write the number of rows changed."""


@dataclass(frozen=True, kw_only=True)
class HttpOperation:
    """One request, without a host or credentials."""

    method: str
    path: str
    """With its slots filled and percent-encoded."""
    query: list[tuple[str, str]] = field(default_factory=list)
    headers: dict[str, str] = field(default_factory=dict)
    body: Any = None
    """JSON data, not yet encoded. None if there is no body."""


@runtime_checkable
class HttpConnector(Protocol):
    def execute(self, operation: HttpOperation, args: dict[str, Any], /) -> Any:
        """Make the request, and return the reply's data. `args` holds the arguments that it was built from."""
