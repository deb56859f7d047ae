"""JSON values and amounts, as people read them."""

import json
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from ..core.errors import shorten

LONGEST_TEXT = 20_000
_ROWS, _COLUMNS, _LONGEST_CELL = 50, 30, 500


@dataclass(frozen=True)
class Value:
    """A value ready for display: a table if it is a list of rows, and otherwise text."""

    text: str = ""
    is_json: bool = False
    columns: list[str] | None = None
    rows: list[list[str]] | None = None
    note: str = ""


def shown(value: Any) -> Value:
    cut = isinstance(value, dict) and value.keys() == {"truncated", "note", "rows"}
    rows = value["rows"] if cut else value
    if _is_table(rows):
        cells = [[text_of(row[column], _LONGEST_CELL) for column in rows[0]] for row in rows[:_ROWS]]
        more = f"And {len(rows) - _ROWS:,} more, which the API returns." if len(rows) > _ROWS else ""
        note = f"{more} {text_of(value['note'], _LONGEST_CELL) if cut else ''}".strip()
        return Value(columns=[shorten(column) for column in rows[0]], rows=cells, note=note)
    text = text_of(value, LONGEST_TEXT)
    note = "Cut here. The API returns all of it." if len(text) > LONGEST_TEXT else ""
    return Value(text=text, is_json=not isinstance(value, str), note=note)


def text_of(value: Any, limit: int) -> str:
    if isinstance(value, str):
        return shorten(value, limit)
    compact = json.dumps(value, ensure_ascii=False)
    fits_a_line_or_not_at_all = len(compact) < 100 or len(compact) > 10 * limit
    return shorten(compact if fits_a_line_or_not_at_all else json.dumps(value, ensure_ascii=False, indent=2), limit)


def dollars(cost: Decimal | float | None) -> str:
    if cost is None:
        return "unknown"
    if cost < 0:
        return f"-{dollars(-cost).removeprefix('< ')}"
    if cost >= 1 or not cost:
        return f"${cost:,.2f}"
    whole, _, fraction = f"{cost:.6f}".partition(".")
    return "< $0.000001" if cost < 0.000001 else f"${whole}.{fraction.rstrip('0'):0<2}"


def percent(share: float | None) -> str:
    if share is None:
        return ""
    return f"{share:.0%}" if share in (0, 1) or 0.01 < share < 0.99 else f"{share:.1%}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 1:
        return f"{max(seconds, 0) * 1000:.0f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def _is_table(rows: Any) -> bool:
    if not (isinstance(rows, list) and rows and isinstance(rows[0], dict) and 0 < len(rows[0]) <= _COLUMNS):
        return False
    return all(isinstance(row, dict) and row.keys() == rows[0].keys() for row in rows)
