"""The `@guard` decorator, what a guard may raise, and how an agent's list of guards is read."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from ..errors import AgentsError, ConfigurationError, InvalidRequest, UnknownName, shorten
from ..registry import Registry
from ..validation import check_name

Place = Literal["input", "result", "answer"]
PLACES: tuple[Place, ...] = get_args(Place)
GUARDS: "Registry[Guard]" = Registry("guard")


class Blocked(InvalidRequest):
    """A guard refuses the value. The reason is stored and shown, so it must not quote the value."""

    code = "blocked"

    def __init__(self, message: str = "", *, code: str | None = None) -> None:
        super().__init__(str(message), code=code)


class TryAgain(AgentsError):
    """A guard sends the value back to the model, which reads the reason."""

    code = "try_again"

    def __init__(self, message: str = "", *, code: str | None = None) -> None:
        super().__init__(str(message), code=code)


@dataclass(frozen=True, kw_only=True)
class GuardContext:
    """Given to a guard that has a parameter named `context`."""

    place: Place
    subject: str
    """What the value is, such as "task", "file" or the name of a tool."""
    user: Any = None
    account: str = ""
    about: Any = None
    values: Mapping[str, Any] = field(default_factory=dict)
    """The run's `context`."""


class Guard:
    """A function with the places that it guards. Calling it calls the function."""

    def __init__(self, function: Callable[..., Any], name: str, places: tuple[Place, ...]) -> None:
        self.function, self.name, self.places = function, check_name(name), places
        self.description = (inspect.getdoc(function) or "").partition("\n")[0]
        signature = inspect.signature(function)
        self.takes_context = "context" in signature.parameters
        try:
            signature.bind(None, **({"context": None} if self.takes_context else {}))
        except TypeError:
            raise ConfigurationError(f'The guard "{name}" must take (value) or (value, context).') from None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<guard {self.name}>"


def guard(
    function: None = None, /, *, on: Place | Iterable[Place] = (), name: str | None = None
) -> Callable[[Callable[..., Any]], Guard]:
    """Make a function a guard of one place or several, and register it under its name."""
    places: Any = tuple(on) if isinstance(on, Iterable) and not isinstance(on, str) else (on,)
    if function is not None or not places or any(place not in PLACES for place in places):
        raise ConfigurationError('Say what the guard checks: @guard(on="input"), on="result" or on="answer".')

    def register(function: Callable[..., Any]) -> Guard:
        made = Guard(function, name or str(getattr(function, "__name__", "")), places)
        GUARDS.add(made.name, function.__module__, made)
        return made

    return register


def check_guards(listed: Any) -> None:
    """Raise unless this is what an agent class may have as its `guards`."""
    if not isinstance(listed, list | tuple):
        raise ConfigurationError('guards must be a list, such as ["redact_cards"].')
    for each in listed:
        if not isinstance(each, Guard | str):
            raise ConfigurationError(f"{shorten(repr(each), 80)} is not a guard. Decorate it with @guard(on=...).")


def names_of(listed: Iterable[Guard | str]) -> list[str]:
    return [each if isinstance(each, str) else each.name for each in listed]


def find_guards(names: Iterable[str], listed: Iterable[Guard | str] = ()) -> tuple[Guard, ...]:
    """Return the guards of these names. One that the agent's class lists as an object wins over the registry's."""
    own = {each.name: each for each in listed if isinstance(each, Guard)}
    for name in names:
        if name not in own and name not in GUARDS:
            raise UnknownName(GUARDS.kind, name, GUARDS.names())
    return tuple(own.get(name) or GUARDS.get(name) for name in names)


def any_covers(guards: Iterable[Guard], place: Place) -> bool:
    return any(place in guard.places for guard in guards)
