"""JSON Schema: building schemas, checking them, and checking values against them in bounded time."""

from .arguments import takes_other_keys, with_arguments_on_top
from .checking import Schema, check_schema, fits, problems, unchecked_formats
from .foreign import adopted, adopted_arguments
from .shapes import check_closed, closed_object, definitions_of, walk, wrap

__all__ = [
    "Schema",
    "adopted",
    "adopted_arguments",
    "check_closed",
    "check_schema",
    "closed_object",
    "definitions_of",
    "fits",
    "problems",
    "takes_other_keys",
    "unchecked_formats",
    "walk",
    "with_arguments_on_top",
    "wrap",
]
