"""Plain numbers, which most answers are, compared without a symbolic engine."""

import re
from dataclasses import dataclass
from fractions import Fraction

UNEQUAL = "does not equal the reference"
UNFINISHED = "is not worked out: give its value"
THOUSANDS_COMMA = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_SCALES = {"hundred": 10**2, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
SCALE_WORD = rf"(?i:{'|'.join(_SCALES)})\b"

_SCALED = re.compile(rf"(.*?)(?:\\? |\\(?:text\w*|mathrm)\{{)+({SCALE_WORD})[A-Za-z ]*\}}?")
_MIXED = re.compile(r"(-?)(\d+) (\d+)/([1-9]\d*)")
_DECORATION = re.compile(r"\\?[$€£]|\\[!,]")
_LATEX_FRACTION = re.compile(r"\A(-?)\\[dt]?frac\{(\d+)\}\{(\d+)\}\Z")
_NUMBER = re.compile(
    r"(?P<number>[-+]?(?:\d+/0*[1-9]\d*|(?:[1-9]\d{0,2}(?:,\d{3})+|\d+|(?=\.\d))(?:\.\d*)?(?:[eE][-+]?\d{1,3})?))"
    r" ?(?P<percent>\\?%)?"
)
_MAX_LENGTH = 200
# Six decimals, and about six significant digits for small numbers: 0.333333 is 1/3, and 0.0000001 is not 0.
_ABSOLUTE_TOLERANCE, _RELATIVE_TOLERANCE = Fraction(5, 10**7), Fraction(5, 10**6)


@dataclass(frozen=True)
class PlainNumber:
    value: Fraction
    percent: bool
    undivided: bool
    """A fraction such as 14/2, which is a division left undone."""

    def fault(self, answer: "PlainNumber") -> str | None:
        if not self.matches(answer):
            return UNEQUAL
        return UNFINISHED if answer.undivided and not self.undivided else None

    def matches(self, other: "PlainNumber") -> bool:
        """50% matches both 50 and 0.5, since references are written either way."""
        if self.percent == other.percent:
            return _close(self.value, other.value)
        percentage, bare = (self, other) if self.percent else (other, self)
        return _close(percentage.value, bare.value) or _close(percentage.value / 100, bare.value)


def plain_number(text: str) -> PlainNumber | None:
    """The number, when the text is one and nothing else: `$1,200.50`, `\\frac{2}{3}`, `7 1/2`, `15%`, `2 million`."""
    if len(text) > _MAX_LENGTH:
        return None
    if scaled := _SCALED.fullmatch(text):
        count = plain_number(scaled[1])
        return count and PlainNumber(count.value * _SCALES[scaled[2].lower()], count.percent, count.undivided)
    bare = _DECORATION.sub("", text).replace("{,}", ",").replace("−", "-").strip()
    if (mixed := _MIXED.fullmatch(bare)) and 0 < (part := Fraction(int(mixed[3]), int(mixed[4]))) < 1:
        return PlainNumber((int(mixed[2]) + part) * (-1 if mixed[1] else 1), percent=False, undivided=False)
    match = _NUMBER.fullmatch(_LATEX_FRACTION.sub(r"\1\2/\3", bare))
    if not match:
        return None
    value, divisor = Fraction(match["number"].replace(",", "")), int(match["number"].partition("/")[2] or 1)
    return PlainNumber(value, bool(match["percent"]), value.denominator == 1 and divisor > 1)


def same_count(question: str, first: str, second: str) -> bool:
    """Whether one number is `7` and the other `7 million`, and the question speaks of millions."""
    for long, short in ((first, second), (second, first)):
        if (scaled := _SCALED.fullmatch(long)) and scaled[2].lower() in question.lower():
            return plain_number(scaled[1]) == plain_number(short)
    return False


def _close(first: Fraction, second: Fraction) -> bool:
    return abs(first - second) <= min(_ABSOLUTE_TOLERANCE, _RELATIVE_TOLERANCE * max(abs(first), abs(second)))
