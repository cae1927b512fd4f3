"""Tests may replace `input`, `print` and the standard streams, and expect the answer to use the replacements."""

import builtins
import contextlib
import io
import sys
from collections.abc import Iterator
from typing import Any

_ORIGINALS = {"input": input, "print": print}
# The answer gets these, and not the mocks, whose attributes are none of its business.
_RELAYS = {"input": lambda *prompt: input(*prompt), "print": lambda *values, **how: print(*values, **how)}

StandIns = tuple[tuple[str, Any], ...]


def replaced() -> StandIns | None:
    """In the tests' process."""
    found = [(name, _RELAYS[name]) for name, original in _ORIGINALS.items() if getattr(builtins, name) is not original]
    if type(sys.stdin) is io.StringIO:
        found.append(("stdin", sys.stdin))
    return tuple(found) or None


def using(stand_ins: StandIns | None, stdout: io.StringIO | None) -> contextlib.AbstractContextManager[None]:
    """In the answer's process."""
    swaps = [*(stand_ins or ()), *([] if stdout is None else [("stdout", stdout)])]
    return _swapped(swaps) if swaps else contextlib.nullcontext()


@contextlib.contextmanager
def _swapped(swaps: list[tuple[str, Any]]) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for name, value in swaps:
            owner = builtins if name in _ORIGINALS else sys
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield
