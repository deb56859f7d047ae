"""The registry of tool kinds. Files, the admin, the API and runs learn about a kind only from here.

The kinds themselves are in `agents_app.connectors.kinds`, which the package imports before anything reads this.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from ..jsonvalues import JSONObject
from ..tools.compatibility import Compatibility
from ..tools.tool import Tool, ToolContext
from .connections import AnyConnection

if TYPE_CHECKING:
    from .entry import ToolEntry

# Added to a connector's own time limit. That one should fire first, since the connector knows what took effect.
GRACE_SECONDS = 15


class DeclaredTool(Tool, register=False):
    """A tool that is built from a `[[tools]]` entry. Each subclass is one kind, and must define `invoke`."""

    kind: ClassVar[str]
    """The name that rows and the API use."""
    label: ClassVar[str]
    """The name that the admin shows."""
    keys: ClassVar[tuple[str, ...]]
    """The kind's own keys of `ToolEntry`, in the order of the admin's form."""
    marker_keys: ClassVar[tuple[str, ...]]
    """An entry is of this kind if it fills in one of these. An empty value, False and 0 do not count."""
    exclusive_keys: ClassVar[tuple[str, ...]] = ()
    """An entry of any other kind is refused if it fills in one of these. Other kinds ignore the rest of `keys`."""
    declared_with: ClassVar[str] = ""
    """The keys to write, as an error message lists them. Empty for a kind that is imported, and not written by hand."""
    form_title: ClassVar[str] = ""
    """The heading over its keys in the admin, if the label is not enough."""
    connection_type: ClassVar[type[AnyConnection] | None] = None
    """The type of connection that it needs, if any."""
    takes_parameters: ClassVar[bool] = True
    """Whether its arguments come from the entry's `parameters`. The admin offers that input only if so."""

    def __init__(self, entry: "ToolEntry", connection: Any) -> None:
        self.entry, self.connection = entry, connection
        self.name = entry.name
        self.description = entry.description
        self.input_schema = entry.input_schema
        self.context_parameters = entry.context_parameters
        self.read_only = self.is_read_only(entry)
        self.idempotent = bool(entry.annotations.idempotent_hint)
        self.destructive = entry.annotations.destructive_hint
        self.open_world = entry.annotations.open_world_hint
        self.requires_approval = entry.requires_approval
        self.approval_timeout = entry.approval_timeout
        self.on_unknown = entry.on_unknown
        self.status_line = entry.status_line
        self.compatible_with = Compatibility.from_dict(entry.compatible_with)
        self.timeout = entry.timeout or self.default_timeout()

    @classmethod
    def is_read_only(cls, entry: "ToolEntry") -> bool:
        return bool(entry.annotations.read_only_hint)

    @classmethod
    def check_entry(cls, entry: "ToolEntry") -> None:
        """Raise ConfigurationError if the entry is not complete for this kind."""

    @classmethod
    def check_connection(cls, entry: "ToolEntry", connection: Any) -> None:
        """Raise ConfigurationError if the entry cannot work on this connection."""

    def from_context(self, values: Mapping[str, Any]) -> JSONObject:
        """Return the arguments that a run's context gives, or raise ToolError."""
        return {parameter.name: parameter.value_in(values) for parameter in self.context_parameters}

    def _arguments_for(self, arguments: Any, context: ToolContext) -> JSONObject:
        return self.validate(arguments) | self.from_context(context.values)

    def check_on_save(self) -> list[str]:
        """Make the checks that are too slow for every run. Raise ConfigurationError, or return warnings."""
        return []

    def default_timeout(self) -> float:
        """Return the seconds that a call may take if the entry sets no timeout."""
        return Tool.timeout


TOOL_KINDS: dict[str, type[DeclaredTool]] = {}

_Kind = TypeVar("_Kind", bound=type[DeclaredTool])


def tool_kind(cls: _Kind) -> _Kind:
    """Register a kind. The admin offers kinds in the order of their registration."""
    TOOL_KINDS[cls.kind] = cls
    return cls


def written_kinds() -> list[type[DeclaredTool]]:
    """Return the kinds that people write by hand."""
    return [cls for cls in TOOL_KINDS.values() if cls.declared_with]


def marked_kinds(source: Any) -> list[type[DeclaredTool]]:
    """Return a kind for each marker key that an entry or a row fills in. A valid one fills in exactly one."""
    return [cls for cls in TOOL_KINDS.values() for key in cls.marker_keys if str(getattr(source, key) or "").strip()]
