"""CSV and TSV, as spreadsheets save them. Every cell stays text, so `007` and `1/2` are what was written."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ..base import InputError
from ..text import excerpt
from .limits import MAX_BYTES, Record, require_rows

_DELIMITERS = ",;\t|"
_HEAD_ROWS = 30
_HEAD_CHARACTERS = 1 << 20
_QUOTING = 'Put double quotes around a cell that holds the separator, a line break or a quote, and write that quote "".'
_KEPT_AS_TEXT = re.compile(r'="([^"]*)"')  # Excel's way to keep leading zeros.
_DECIMAL_COMMA = re.compile(r"\s*[-+]?\d[\d.\s]*,\d+\s*")


@dataclass(frozen=True)
class _Header:
    delimiter: str
    line: int
    cells: list[str]
    known: int


def csv_rows(
    path: Path, text: str, columns: Collection[str], answer_columns: Collection[str]
) -> Iterator[tuple[str, Record]]:
    require_rows(path, text.count("\n"))
    csv.field_size_limit(MAX_BYTES)
    header = _find_header(text[:_HEAD_CHARACTERS], columns)
    if header is None:
        return
    # Elsewhere a leading space may be the indentation of code.
    spaced = any(cell.startswith(" ") for cell in header.cells[1:])
    lines = io.StringIO(text)
    for _ in range(header.line - 1):
        lines.readline()
    rows = _parse(path, lines, header.delimiter, header.line, spaced=spaced)
    names = _names(path, *next(rows))
    # A nameless first column is the index that pandas and R write.
    unnamed = [index for index, name in enumerate(names) if not name and index]
    answers = [name for name in names if name.casefold() in answer_columns] if header.delimiter == ";" else []
    file = str(path)
    for line, cells in rows:
        origin = f"{file}:{line}"
        if cells[0].strip().lstrip("\ufeff") == names[0] and _stripped(cells) == names:  # Files that were joined.
            continue
        cells += [""] * (len(names) - len(cells))
        for cell in (*cells[len(names) :], *(cells[index] for index in unnamed)):
            if cell.strip():
                raise InputError(f"{origin}: `{excerpt(cell)}` is in a column that has no name. Name it. {_QUOTING}")
        record = {name: _unwrapped(cell) for name, cell in zip(names, cells, strict=False) if name}
        for name in answers:
            _require_no_decimal_comma(origin, name, record[name])
        yield origin, record


def _parse(
    path: Path | None, lines: io.StringIO, delimiter: str, first: int = 1, *, spaced: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with its first line. With no path to complain of, bad quoting passes."""
    reader = csv.reader(lines, delimiter=delimiter, strict=path is not None, skipinitialspace=spaced)
    line = first
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield line, cells
            line = first + reader.line_num
    except csv.Error as error:
        raise InputError(f"{path}:{line}: the row's quotes do not pair up ({error}). {_QUOTING}") from None


def _find_header(head: str, columns: Collection[str]) -> _Header | None:
    """Of the first rows, under each separator, the one with most known names."""
    candidates = []
    for delimiter in _DELIMITERS:
        widest, widest_named = 0, 0
        for line, cells in islice(_parse(None, io.StringIO(head), delimiter), _HEAD_ROWS):
            known = len({cell.strip(' "').strip().casefold() for cell in cells}.intersection(columns))
            width = sum(bool(cell.strip()) for cell in cells)
            # Known words are values, not names, below what could be a header, or alone below several cells.
            if width <= widest_named or (known == 1 and widest > 1):
                known = 0
            candidates.append(_Header(delimiter, line, cells, known))
            widest, widest_named = max(widest, width), max(widest_named, width if known else 0)
    return max(candidates, key=_likelihood, default=None)


def _likelihood(header: _Header) -> tuple[int, bool, int, int]:
    return header.known, sum(map(bool, header.cells)) > 1, -header.line, len(header.cells)


def _names(path: Path, line: int, cells: list[str]) -> list[str]:
    if any("\0" in cell for cell in cells):
        raise InputError(f"{path}: this is UTF-16 or binary data. Save it as UTF-8 (in Excel, as CSV UTF-8).")
    names = _stripped(cells)
    if repeated := [name for name, count in Counter(map(str.casefold, names)).items() if name and count > 1]:
        raise InputError(f"{path}:{line}: two columns are called `{excerpt(repeated[0])}`. Keep one.")
    return names


def _stripped(cells: list[str]) -> list[str]:
    return [cell.strip().lstrip("\ufeff") for cell in cells]


def _unwrapped(cell: str) -> str:
    return wrapped[1] if cell.startswith('="') and (wrapped := _KEPT_AS_TEXT.fullmatch(cell)) else cell


def _require_no_decimal_comma(origin: str, name: str, cell: str) -> None:
    """Spreadsheets separate with semicolons just where they write decimal commas."""
    if "," in cell and _DECIMAL_COMMA.fullmatch(cell):
        raise InputError(
            f"{origin}: `{name}` is {excerpt(cell)}, which may be a decimal, thousands or a list. "
            "Write decimals with a point (0.5), thousands with nothing (1200) and lists with a space (1, 2)."
        )
