"""JSON Schema: building schemas, checking them, and checking values against them in bounded time."""

from .checking import Schema, check_schema, fits, problems, unchecked_formats
from .foreign import adopted
from .shapes import check_closed, closed_object, definitions_of, walk, wrap

__all__ = [
    "Schema",
    "adopted",
    "check_closed",
    "check_schema",
    "closed_object",
    "definitions_of",
    "fits",
    "problems",
    "unchecked_formats",
    "walk",
    "wrap",
]
