"""The base of validated settings. Its errors name the key and say how to fix it."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, model_validator

from .errors import ConfigurationError, shorten, suggest
from .jsonvalues import JSONObject

NAME_RULE = "1 to 64 letters, digits, underscores or hyphens"
YEAR = 365 * 24 * 3600
MAX_ITEMS = 10_000


def check_name(name: str) -> str:
    """Raise unless providers accept this as a tool's name. Agents follow the same rule, since they become tools."""
    plain = isinstance(name, str) and name.isascii() and name.replace("_", "a").replace("-", "a").isalnum()
    if not plain or len(name) > 64:
        raise ConfigurationError(f"The name {shorten(repr(name), 80)} is not valid: use {NAME_RULE}.")
    return name


def _no_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("it holds a NUL character")
    return text


Name = Annotated[str, AfterValidator(check_name)]
Text = Annotated[str, AfterValidator(_no_nul)]
Label = Annotated[Text, Field(max_length=200)]
Seconds = Annotated[float, Field(gt=0, le=YEAR, strict=True)]


class Checked(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, populate_by_name=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, Mapping) and cls.model_config.get("extra") is None:
            known = {field.alias or name for name, field in cls.model_fields.items()}
            if unknown := data.keys() - known - cls.model_fields.keys():
                key = unknown.pop()
                raise ValueError(f'unknown key "{shorten(str(key), 80)}". {suggest(key, known)}')
        return data

    @model_validator(mode="before")
    @classmethod
    def _refuse_long_lists(cls, data: Any) -> Any:
        # Pydantic would build an error for each of a million wrong items.
        for key, value in data.items() if isinstance(data, Mapping) else ():
            if isinstance(value, list | dict) and len(value) > MAX_ITEMS:
                raise ValueError(f'"{shorten(str(key), 80)}" may hold at most {MAX_ITEMS:,} items')
        return data

    @classmethod
    def parse(cls, data: Any, where: str = "", **context: Any) -> Self:
        try:
            return cls.model_validate(data, context=context)
        except ValidationError as error:
            raise ConfigurationError(explain(error, where)) from None

    def to_dict(self) -> JSONObject:
        """Return only the values that differ from the defaults, so that a new optional key changes no stored digest."""
        return self.model_dump(mode="json", exclude_defaults=True, by_alias=True)


def is_pinned(info: ValidationInfo) -> bool:
    """Whether a run's pinned spec is being read. An earlier release may have stored it, under looser rules."""
    return bool(info.context and info.context.get("pinned"))


def explain(error: ValidationError, where: str = "") -> str:
    """Describe the first problem. The invalid value is left out if it is free text, because it may be a secret."""
    first = error.errors()[0]
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{shorten(part, 80)}" for part in first["loc"])
    problem = "is required" if first["type"] == "missing" else first["msg"].removeprefix("Value error, ")
    if first["type"] == "literal_error" and isinstance(first["input"], str):
        choices = re.findall(r"'([^']+)'", first["msg"])
        problem = f'unknown value "{shorten(first["input"], 40)}". {suggest(first["input"], choices)}'
    if first["type"] == "model_type":
        problem = "must be a table of keys and values"
    message = ": ".join(part for part in (shorten(where, 500), path.lstrip("."), problem) if part)
    return message if message.endswith((".", "?")) else f"{message}."


def is_own_member(cls: type, name: str) -> bool:
    """Whether the class uses a setting's name for a method or an object, as one written before the setting may."""
    return not isinstance(getattr(cls, name), str | int | float | list | tuple | dict | None)


def uncover_member(cls: type, base: type, name: str) -> None:
    """Give the class back a mixin's method that only the default of a newer setting in `base` hides."""
    givers = [each for each in cls.__mro__ if name in vars(each)]
    if len(givers) > 1 and givers[0] is base and is_own_member(givers[1], name):
        setattr(cls, name, vars(givers[1])[name])
