"""Whether a text states a gold query's result: the bare values and nothing else."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from decimal import ROUND_HALF_EVEN, ROUND_HALF_UP, Decimal

from .databases.results import SIGNIFICANT_DIGITS, Row, comparable
from .sql_compare import rows_difference
from .sql_gold import Gold, Stretch
from .text import excerpt, without_lead

# A comma may separate values or belong to one ("1,234"), so each reading is tried. The number of values is fixed,
# so no reading lets an extra one through.
_SEPARATORS = [re.compile(rf"(,?\n\s*|\|{commas})") for commas in ("", "|, ", "|,")]
# Digits after a leading zero are a code such as "007", and stay text.
_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9]\d{0,2}(?:,\d{3}){1,9}|[1-9]\d{0,29})(\.\d+)?|(\.\d+))(e[-+]?\d{1,3})?")
_MIDNIGHT = re.compile(r"(?<=\A\d{4}-\d\d-\d\d) 00:00:00\Z")
_QUOTES = "\"'`“”‘’"
_MIN_DECIMALS, _MIN_DIGITS = 2, 3


def stated_difference(gold: Gold, answer: str) -> str | None:
    """How the answer differs from the gold's result, or None when it states exactly that."""
    text = "\n".join(without_lead(answer).splitlines())
    if not text:
        return "the answer is empty"
    count = gold.length * gold.width
    difference = f"“{excerpt(text)}” is not the result's {count} value{'s' * (count != 1)} and nothing else"
    if len(text) + 1 < count:
        return difference
    values = {value for stretch in gold.stretches for row in stretch.choices for value in row}
    spellings = _spellings(values)
    stretches = [
        Stretch(stretch.length, [tuple(map(_cell, row)) for row in stretch.choices]) for stretch in gold.stretches
    ]
    for separator in _SEPARATORS:
        spans = {len(separator.split(value.strip())) for value in values if isinstance(value, str)}
        cells = list(_read_cells(separator.split(text), sorted(spans | {1}, reverse=True), spellings))
        if len(cells) == count:
            rows = [tuple(cells[start : start + gold.width]) for start in range(0, count, gold.width)]
            difference = rows_difference(Gold(gold.width, stretches), rows)
            if difference is None:
                break
    return difference


def state_result(rows: list[Row]) -> str:
    """The rows as a right answer states them."""
    cells = (["NULL" if value is None else str(value).strip() or '""' for value in row] for row in rows)
    return "Answer: " + "\n".join(" | ".join(row) for row in cells)


def _read_cells(parts: list[str], spans: list[int], spellings: dict[object, object]) -> Iterator[object]:
    """`parts` alternates text and separators. A gold value with separators inside it is put together again."""
    start = 0
    while start < len(parts):
        for span in spans:
            cell = _cell("".join(parts[start : start + span]))
            if cell in spellings or span == 1:
                yield spellings.get(cell, cell)
                start += span + 1
                break


def _cell(value: object) -> object:
    """The form in which a gold value and a stated one are compared."""
    if isinstance(value, int | float):
        return value
    words = unicodedata.normalize("NFC", str(value)).casefold().split()
    text = " ".join(words).lstrip(_QUOTES + " ").rstrip(_QUOTES + " .")
    text = _MIDNIGHT.sub("", text)
    if number := _NUMBER.fullmatch(text):
        digits = text.replace(",", "")
        return comparable(float(digits)) if any(number.groups()) else int(digits)
    return "null" if text == "none" else text


def _spellings(values: Iterable[object]) -> dict[object, object]:
    """Each gold cell under its own name, and each float also under its fair roundings."""
    cells = {_cell(value) for value in values}
    rounded: dict[object, list[object]] = {}
    for cell in cells:
        if isinstance(cell, float):
            for rounding in _roundings(Decimal(repr(cell))):
                rounded.setdefault(rounding, []).append(cell)
    unambiguous = {rounding: exact[0] for rounding, exact in rounded.items() if len(exact) == 1}
    return unambiguous | {cell: cell for cell in cells}


def _roundings(number: Decimal) -> set[float]:
    if not number.is_finite():
        return set()
    whole_digits = number.adjusted() + 1
    return {
        float(number.quantize(Decimal(1).scaleb(-decimals), mode))
        for decimals in range(max(_MIN_DECIMALS, _MIN_DIGITS - whole_digits), SIGNIFICANT_DIGITS - whole_digits)
        for mode in (ROUND_HALF_UP, ROUND_HALF_EVEN)
    }
