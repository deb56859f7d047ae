"""Cases as CSV, read as spreadsheets save it and written so that they are safe in one."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from ...core import jsonvalues
from ...core.errors import InvalidRequest, shorten
from ...models import Case
from . import records, spellings
from .records import Path

AS_JSON = "as_json"
"""The column that names those cells of its row which hold JSON, where text would not read back the same."""
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t ]*\n', re.IGNORECASE)
_FORMULA_START = tuple("=+-@\uff1d\uff0b\uff0d\uff20")
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,10})(\.[0-9]{0,3}[1-9])?")
_SHEET_ERROR = re.compile(r"#(DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|ERROR!)")
_TOTAL = re.compile(r"(grand |sub)?totals?:?", re.IGNORECASE)
_LONGEST_CELL = 10_000_000


@dataclass(frozen=True)
class _Row:
    line: int
    cells: list[str]


def read(text: str) -> Iterator[Case]:
    if not text.strip():
        return
    # The limit is the whole process's, and by default lower than a task may be long.
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    separator, header = _find_header(text)
    paths = [records.path_of(name) for name in header.cells]
    with _at(header):
        records.check_names(header.cells)
        if twice := next((path for path in filter(None, paths) if paths.count(path) > 1), None):
            raise InvalidRequest(f'There are two columns "{shorten(".".join(twice), 60)}". Keep one.')
    body = "\n" * (header.line - 1) + text.split("\n", header.line - 1)[-1]
    numbers = _Numbers(separator)
    for row in _rows(body, separator, strict=True):
        if row.cells == header.cells:  # It is repeated where two files were joined.
            continue
        with _at(row):
            _check_width(row, header, separator)
            cells = [(path, cell) for path, cell in zip(paths, row.cells, strict=False) if path and cell]
            typed = dict(zip(header.cells, row.cells, strict=False)).get(AS_JSON, "").split()
            numbers.note(row, [(path, cell) for path, cell in cells if path[0] not in ("task", *typed)])
            if any(cell.strip("-") for _, cell in cells):  # A row of dashes is a rule.
                yield records.from_values((path, _value(path, cell, typed)) for path, cell in cells)
    numbers.check()


def write(cases: Iterable[Case]) -> str:
    rows = [_cells_of(case) for case in cases]
    names = {name: None for row in rows for name in row}
    if not any(name.startswith("expected") for name in names):
        names["expected"] = None
    order = [*records.PARTS, AS_JSON]
    columns = sorted({"task": None} | names, key=lambda name: order.index(name.partition(".")[0]))
    text = io.StringIO()
    # Quote everything, or a spreadsheet that splits at semicolons would start a new cell inside a task.
    writer = csv.DictWriter(text, columns, quoting=csv.QUOTE_ALL)
    writer.writeheader()
    writer.writerows(
        {name: f"'{cell}" if _needs_apostrophe(cell) else cell for name, cell in row.items()} for row in rows
    )
    return text.getvalue()


class _Numbers:
    """Refuses 1,234 and 1.234 in a file that may come from a country with decimal commas."""

    def __init__(self, separator: str) -> None:
        self.separator = separator
        self.has_comma = self.has_point = False
        self.unclear: tuple[_Row, Path, str] | None = None

    def note(self, row: _Row, cells: list[tuple[Path, str]]) -> None:
        for path, cell in cells:
            if found := spellings.amount(cell):
                self.has_comma |= found.has_decimal_comma
                self.has_point |= "." in cell and not (found.has_decimal_comma or found.is_unclear)
                if found.is_unclear and not self.unclear:
                    self.unclear = (row, path, cell)

    def check(self) -> None:
        if self.unclear and (self.has_comma or (self.separator == ";" and not self.has_point)):
            row, path, cell = self.unclear
            whole, decimal = re.sub("[.,]", "", cell), re.sub(r"[.,](\d{3})", r".\g<1>0", cell)
            raise InvalidRequest(
                f'line {row.line}: "{cell}" in "{".".join(path)}" could be a whole number or have decimals, because '
                f"the file uses {'decimal commas' if self.has_comma else 'semicolons'}. Write {whole} or {decimal}."
            )


@contextmanager
def _at(row: _Row) -> Iterator[None]:
    try:
        yield
    except InvalidRequest as error:
        raise InvalidRequest(f"line {row.line}: {error}") from None


def _rows(text: str, separator: str, *, strict: bool) -> Iterator[_Row]:
    """Yield the rows that are not empty, without the spaces around cells and the empty cells at their end."""
    reader, line = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict), 1
    try:
        for raw in reader:
            cells = [cell.strip().removeprefix("\ufeff") for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield _Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise InvalidRequest(
            f"line {line}: This row cannot be read ({error}). A cell that begins with a quote must end with one, "
            'and a quote inside it is written twice: "a ""b"" c".'
        ) from None


def _find_header(text: str) -> tuple[str, _Row]:
    """Return the separator and the header. Titles may come before it."""
    declared = _SEPARATOR_LINE.match(text)
    separators = declared[1] if declared and declared[1] not in '" ' else _SEPARATORS
    lines = list(islice(io.StringIO(text), _HEADER_WITHIN))
    found = [
        (separator, _Row(number, row.cells))
        for number, line in enumerate(lines, 1)
        for separator in separators
        for row in _rows(line, separator, strict=False)
        if any(records.path_of(cell)[:1] in (("task",), ("inputs",)) for cell in row.cells)
    ]
    if not found:
        first = shorten(text.strip().partition("\n")[0], 80)
        raise InvalidRequest(
            f'has no column "task" in its first {_HEADER_WITHIN} lines, and begins with: {first}. '
            'Give it a header such as "task,expected".'
        )
    # A title can be the one word "Task", and a task's own lines can look like a longer header.
    return max(found, key=lambda each: min(2, len({records.path_of(cell) for cell in each[1].cells} - {()})))


def _check_width(row: _Row, header: _Row, separator: str) -> None:
    if len(row.cells) > len(header.cells):
        mark = "a tab" if separator == "\t" else f'"{separator}"'
        raise InvalidRequest(
            f'"{shorten(row.cells[-1], 60)}" is in column {len(row.cells)}, which has no name. '
            f"Put quotes around a cell that holds {mark}, or name the column."
        )


def _value(path: Path, cell: str, typed: list[str]) -> Any:
    if _SHEET_ERROR.fullmatch(cell):
        raise InvalidRequest(f'{cell} in "{".".join(path)}" is a spreadsheet\'s error. Correct the cell, or empty it.')
    if path == ("task",) and _TOTAL.fullmatch(cell):
        raise InvalidRequest(f'"{cell}" looks like a row of sums. Delete the row, or write the task as \'{cell}.')
    is_marked = cell.startswith("'") and _needs_apostrophe(cell[1:])
    cell = cell[1:] if is_marked else cell
    if path == ("inputs",) or ".".join(path) in typed:
        try:
            return jsonvalues.loads(cell)
        except ValueError as error:
            raise InvalidRequest(
                f'{shorten(cell, 60)} in "{path[0]}" is not valid JSON: {error}. '
                "Correct it, or give each input a column such as inputs.city."
            ) from None
    if path[0] == "expected" and cell.startswith(("{", "[")):
        with suppress(ValueError):
            return jsonvalues.loads(cell)
    return cell


def _needs_apostrophe(text: str) -> bool:
    """Whether a spreadsheet would take it for a formula, or rewrite it as it does 007, or `read` would refuse it."""
    bare = text.lstrip("'")
    if _PLAIN_NUMBER.fullmatch(bare):
        return bare != text
    if _SHEET_ERROR.fullmatch(bare) or _TOTAL.fullmatch(bare):
        return True
    return bare.startswith(_FORMULA_START) or bool(re.fullmatch(r"[0-9][0-9.,:/ eE+-]*", bare))


def _cells_of(case: Case) -> dict[str, str]:
    cells: dict[str, str] = {}
    typed = []
    for part, value in records.as_object(case).items():
        if value is None or (part, value) in (("task", ""), ("inputs", {})):
            continue
        if isinstance(value, dict) and value and all(_is_column(name, item) for name, item in value.items()):
            cells |= {f"{part}.{name}": item for name, item in value.items()}
        elif _reads_back(value, part):
            cells[part] = value
        else:
            cells[part] = jsonvalues.dumps(value)
            if not isinstance(value, dict | list):
                typed.append(part)
    return cells | ({AS_JSON: " ".join(typed)} if typed else {})


def _is_column(name: str, value: Any) -> bool:
    return bool(re.fullmatch(r"[\w-]+", name)) and _reads_back(value, "expected")


def _reads_back(value: Any, part: str) -> bool:
    """Whether it is text that a cell keeps as it is, and that does not make its row look like a header."""
    if not isinstance(value, str) or not value or value != value.strip() or re.search("[\r\0\ufeff]", value):
        return False
    if (found := spellings.amount(value)) and found.has_decimal_comma:  # It would make 1,234 unclear in other rows.
        return False
    return not records.path_of(value) and (part == "task" or not value.startswith(("{", "[")))
