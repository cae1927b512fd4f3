"""The wording of a failed test."""

import reprlib
from typing import Any

_brief = reprlib.Repr()
_brief.maxlist = _brief.maxtuple = _brief.maxset = _brief.maxdict = 12
_brief.maxstring = _brief.maxother = 80


def describe(error: BaseException) -> str:
    try:
        detail = " ".join(str(error)[:200].split())
    except Exception:
        detail = ""
    return f"{type(error).__name__}: {detail}" if detail else type(error).__name__


def undefined(name: str) -> str:
    return f"the answer does not define `{name}`"


def raised(line: str, error: str) -> str:
    return f"`{line[:200]}` raised {error}"


def failed_check(line: str, call: tuple[tuple[Any, ...], Any] | None) -> str:
    """`call` holds the arguments and the result of the last call to the answer."""
    if call is None:
        return f"`{line[:200]}` failed"
    return f"`{line[:200]}` failed; given ({', '.join(map(_show, call[0]))[:200]}), it returned {_show(call[1])[:300]}"


def _show(value: object) -> str:
    try:
        return _brief.repr(value)
    except ValueError:
        return "a number too long to show"
