"""An agent's `chat`, which says who may chat with it."""

from typing import Any, Literal

from .errors import ConfigurationError, shorten
from .jsonvalues import JSONObject
from .schemas import check_schema, problems

Audience = Literal["", "users", "public"]
_NARROWEST_FIRST = ("", "users", "public")


def read_audience(value: Any) -> Any:
    if value is not None and value not in _NARROWEST_FIRST:
        given = f'"{value}"' if isinstance(value, str) else repr(value)
        raise ConfigurationError(
            f'must be "users" (anyone who is logged in) or "public" (visitors too), not {shorten(given, 40)}. '
            "For no chat, leave it out."
        )
    return value or ""


def audience_of(agent: Any) -> str:
    """Return the `chat` of a class or a row. A class may have a method of that name, and then has no chat."""
    return agent.chat if isinstance(agent.chat, str) else ""


def check_needs_no_inputs(input_schema: JSONObject | None) -> None:
    if input_schema is None:
        return
    check_schema(input_schema)
    if found := problems(input_schema, {}):
        raise ConfigurationError(
            f"A chat sends only a message, and the input_schema requires inputs: {found}. "
            "Make them optional, or take them from the context."
        )


def is_wider(audience: str, before: str) -> bool:
    return _NARROWEST_FIRST.index(audience) > (_NARROWEST_FIRST.index(before) if before in _NARROWEST_FIRST else 0)
