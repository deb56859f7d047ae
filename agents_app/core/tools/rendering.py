"""JSON values as text for people and models."""

from typing import Any

from ..jsonvalues import as_text


def markdown(value: Any) -> str:
    if isinstance(value, dict):
        return "\n".join(f"- **{_line(key)}**: {_line(item)}" for key, item in value.items())
    if not isinstance(value, list):
        return "" if value is None else as_text(value)
    if not _are_rows(value):
        return "\n".join(f"- {_line(item)}" for item in value)
    header, *rows = ([cell.replace("\\", "\\\\").replace("|", "\\|") for cell in row] for row in _grid(value))
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def table(items: list[Any]) -> str:
    if not items:
        return ""
    header, *rows = grid = _grid(items if _are_rows(items) else [{"value": item} for item in items])
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    lines = (header, ["-" * width for width in widths], *rows)
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _are_rows(items: list[Any]) -> bool:
    return all(isinstance(item, dict) for item in items) and any(items)


def _grid(rows: list[dict[str, Any]]) -> list[list[str]]:
    columns = list({key: None for row in rows for key in row})
    return [[_line(column) for column in columns], *([_line(row.get(column)) for column in columns] for row in rows)]


def _line(value: Any) -> str:
    return "" if value is None else " ".join(as_text(value).splitlines())
