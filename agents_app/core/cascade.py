"""A cascade's settings, and the rule that accepts or refuses its drafts. Runs and trials both use this rule."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, Any

from pydantic import Field, field_validator

from .errors import ConfigurationError, shorten, suggest
from .jsonvalues import JSONObject, as_text, same
from .schemas import Schema, problems
from .validation import Checked, Label

MAX_DRAFTS = 3
ABSENT = object()
_Share = Annotated[float, Field(ge=0, le=1, strict=True)]


class Outcome(StrEnum):
    ACCEPTED = "accepted"
    ESCALATED = "escalated"
    BYPASSED = "bypassed"


class Cascade(Checked):
    first: list[Any]
    """The backends that draft. A name among them is replaced with what it names before a run starts."""
    agree_on: list[Annotated[Label, Field(min_length=1)]] = []
    accept: Schema | None = None
    audit: _Share = 0.02
    min_agreement: _Share = 0.9

    @field_validator("first")
    @classmethod
    def _has_one_to_three(cls, first: list[Any]) -> list[Any]:
        if not 1 <= len(first) <= MAX_DRAFTS:
            raise ValueError(f"list from 1 to {MAX_DRAFTS} backends")
        return first

    def objection(self, drafts: Sequence[tuple[str, Any]]) -> str:
        """Return why the drafts cannot be accepted, or "" if they can. Each is a model's name and its output."""
        for model, output in drafts:
            if missing := [path for path in self.agree_on if value_at(output, path) is ABSENT]:
                return f'The draft of {model} has no "{missing[0]}".'
            if self.accept is not None and (found := problems(self.accept, output)):
                return f'The draft of {model} does not fit "accept": {found}.'
        (leader, answer), *others = drafts
        for model, output in others:
            if (path := self.difference(answer, output)) is not None:
                one, other = (shorten(as_text(value_at(each, path)), 80) for each in (answer, output))
                on = f' on "{path}"' if path else ""
                return f"The drafts disagree{on}: {leader} says {one}, and {model} says {other}."
        return ""

    def difference(self, one: Any, other: Any) -> str | None:
        """Return the first field on which two outputs disagree, "" for the whole output, or None if they agree."""
        return next(
            (path for path in self.agree_on or [""] if not same(value_at(one, path), value_at(other, path))), None
        )

    def check_fields(self, output_schema: JSONObject | None) -> None:
        """Refuse a misspelt field, which would escalate every call."""
        known = (output_schema or {}).get("properties", {})
        for path in self.agree_on if known else ():
            if not (path in known or path.partition(".")[0] in known):
                raise ConfigurationError(f'agree_on names "{path}", which its output lacks. {suggest(path, known)}')


def value_at(output: Any, path: str) -> Any:
    """Return the field at a dotted path, or ABSENT. The empty path is the whole output."""
    if not path:
        return output
    if not isinstance(output, dict):
        return ABSENT
    if path in output:
        return output[path]
    name, _, rest = path.partition(".")
    return value_at(output[name], rest) if rest and name in output else ABSENT
