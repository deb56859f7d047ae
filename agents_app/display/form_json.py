"""Reads the JSON that people type into a form, in the admin or on the run pages."""

from typing import Any

from django import forms

from ..core import jsonvalues


def parse_json(text: str | None, problem: str = "This is not valid JSON") -> Any:
    """Return the value, or None for a blank field. `problem` begins the error message."""
    try:
        return jsonvalues.loads(text, object_pairs_hook=jsonvalues.unambiguous) if text and text.strip() else None
    except ValueError as error:
        raise forms.ValidationError(f"{problem}: {error}.") from None
