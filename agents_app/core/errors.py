"""Errors, split by who has to act on them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches

_NAMES_LISTED = 12


class AgentsError(Exception):
    """The root of every error that this package raises."""

    code = "error"

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.code

    @property
    def failure(self) -> "Failure":
        return Failure(self.code, self.message)


class ConfigurationError(AgentsError, ValueError):
    """A definition or a setting is wrong or missing. A developer or an operator must fix it."""

    code = "configuration"


class HookFailed(ConfigurationError):
    """One of the host's hooks raised, or returned something unusable. Nothing is guessed in its place."""

    code = "hook_failed"


class UnknownName(ConfigurationError):
    """No agent or tool has this name. The message suggests one of the known names."""

    def __init__(self, kind: str, name: object, known: Iterable[str]) -> None:
        super().__init__(f'Unknown {kind} "{shorten(str(name), 80)}". {suggest(name, known)}', code=f"unknown_{kind}")
        self.kind, self.name, self.known = kind, name, known

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.kind, self.name, self.known)


class InvalidRequest(AgentsError, ValueError):
    """The caller asked for something that cannot be done. Nothing was changed."""

    code = "invalid"


class Conflict(AgentsError):
    """The request contradicts what has already happened. Nothing was changed."""

    code = "conflict"


class Forbidden(AgentsError):
    """The user lacks a permission. Nothing was changed."""

    code = "permission_denied"


class TooMany(AgentsError):
    """The user has reached a limit, and may try again later. Nothing was changed."""

    code = "throttled"

    def __init__(self, message: str, *, code: str | None = None, retry_after: int = 5) -> None:
        super().__init__(message, code=code)
        self.retry_after = retry_after


class ToolError(AgentsError):
    """A call failed. The model reads the message, and may try something else."""

    code = "tool_error"


class OutcomeUnknown(ToolError):
    """A call was interrupted, and may or may not have taken effect."""

    code = "outcome_unknown"


@dataclass(frozen=True)
class Failure:
    """Why a run or a call failed, as it is stored and shown."""

    code: str
    message: str


@contextmanager
def blaming(where: str) -> Iterator[None]:
    """Prefix the message of any ConfigurationError in this block with `where`, such as a file's name."""
    try:
        yield
    except ConfigurationError as error:
        if error.message.lower().startswith(where.lower()):
            raise
        raise ConfigurationError(f"{where}: {error}", code=error.code) from None


def suggest(name: object, known: Iterable[str]) -> str:
    """Return a hint to follow "unknown X": the closest known name, or else the list of choices."""
    names = sorted(known)
    if near := get_close_matches(shorten(str(name)), names, n=1):
        return f'Did you mean "{near[0]}"?'
    if not names:
        return "There are none."
    more = ", ..." if len(names) > _NAMES_LISTED else ""
    return f"Choose from: {', '.join(names[:_NAMES_LISTED])}{more}."


def shorten(text: str, limit: int = 200) -> str:
    return text if len(text) <= limit else f"{text[:limit]}..."
