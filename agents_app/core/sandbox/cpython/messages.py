"""What the sandbox's process may say. The model's code can forge any of it, so every field is checked and bounded."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field

from .child.folder import MAX_FILES, is_plain_path


def _plain_path(path: str) -> str:
    if not is_plain_path(path):
        raise ValueError("not a plain relative path")
    return path


_Path = Annotated[str, AfterValidator(_plain_path)]
_Notes = Annotated[list[Annotated[str, Field(max_length=5000)]], Field(max_length=20)]


class Ready(BaseModel):
    kind: Literal["ready"]
    version: str
    libraries: list[str]


class Restored(BaseModel):
    kind: Literal["restored"]
    problem: Annotated[str, Field(max_length=500)]


class Prepared(BaseModel):
    kind: Literal["prepared"]
    notes: _Notes


class Calls(BaseModel):
    kind: Literal["calls"]
    calls: list[tuple[Annotated[str, Field(max_length=200)], list[Any], dict[str, Any]]]


class Ran(BaseModel):
    kind: Literal["ran"]
    value: str | None
    value_length: Annotated[int, Field(ge=0, le=2**63)]
    error: Annotated[str, Field(max_length=3000)]
    is_import_error: bool
    limit: Literal["", "memory", "disk", "processes", "threads"]


class Saved(BaseModel):
    """The state follows it, and then the content of each file that was written."""

    kind: Literal["saved"]
    written: Annotated[list[_Path], Field(max_length=MAX_FILES)]
    deleted: list[str]
    held: list[str]
    notes: _Notes
    has_threads: bool
