"""The entries of a definition file that describe what its agents rely on: profiles, groups and Python code."""

from decimal import Decimal
from typing import Annotated

from pydantic import Field, StrictBool, StrictInt, field_validator

from ..llm.options import EFFORTS
from ..validation import Checked, Label, Name


class GroupEntry(Checked):
    name: Annotated[Label, Field(min_length=1, max_length=150)]


class PythonToolEntry(Checked):
    """Names code that must be registered. A key that is left out stays as it is."""

    name: Name
    is_active: StrictBool | None = None
    serve_mcp: StrictBool | None = None


class PythonAgentEntry(PythonToolEntry):
    groups: list[Label] | None = None
    granted_groups: list[Label] | None = None


class ProfileEntry(Checked):
    """A model profile. Its choices and ranges are checked by its row."""

    pattern: Label
    provider: Label = ""
    endpoint: Label = ""
    thinking: Label = ""
    efforts: Label = ""
    thinks_by_default: StrictBool | None = None
    temperature: Label = ""
    forced_tool: Label = ""
    stop: StrictBool | None = None
    structured_output: StrictBool | None = None
    audio: StrictBool | None = None
    images: StrictBool | None = None
    pdf: StrictBool | None = None
    tools_need_responses: StrictBool | None = None
    context_size: StrictInt | None = None
    max_output_tokens: StrictInt | None = None
    input_price: Decimal | None = None
    output_price: Decimal | None = None
    cache_read_price: Decimal | None = None
    cache_write_price: Decimal | None = None

    @field_validator("efforts")
    @classmethod
    def _known_efforts(cls, text: str) -> str:
        if unknown := set(text.replace(",", " ").split()).difference(EFFORTS):
            raise ValueError(f'"{unknown.pop()}" is not a level of effort. Choose from: {", ".join(EFFORTS)}')
        return text
