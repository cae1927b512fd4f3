"""What spreadsheets leave in a table that would pass for a task or an answer."""

import re

from .row import Row

_NO_QUESTION = re.compile(r"(?:grand |sub)?totals?:?|```\w*", re.IGNORECASE)
_ERROR = re.compile(r"#(?:N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!)")
_ACCOUNTING = re.compile(r"\((?:\d+|\d{1,3}(?:,\d{3})*\.\d+|\d+\.\d+)\)|\d[\d,.]*-")


def require_no_leftovers(row: Row) -> None:
    if row.messages and _NO_QUESTION.fullmatch(prompt := row.messages[-1]["content"]):
        raise row.error(f"`{prompt}` is no question. Remove the row.")
    if _ERROR.fullmatch(row.reference):
        raise row.error(f"`{row.answer_key}` is {row.reference}, a spreadsheet's error. Correct the formula.")
    if row.kind is None and _ACCOUNTING.fullmatch(row.reference):
        raise row.error(
            f"`{row.answer_key}` is {row.reference}, which may be a negative number. "
            "Write it with a minus sign in front, or with no sign or brackets."
        )
