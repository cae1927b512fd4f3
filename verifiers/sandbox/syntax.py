"""Parsing, and never running, Python that comes from elsewhere."""

import ast
import threading
import warnings

UNCHECKED = "<unchecked code>"
"""The file name to give it."""

warnings.filterwarnings("ignore", module=UNCHECKED)  # `catch_warnings` is not safe in threads
_one_at_a_time = threading.Lock()  # nor, in Python 3.11, is `ast.parse`


def parse(source: str) -> ast.Module | None:
    try:
        with _one_at_a_time:
            return ast.parse(source, UNCHECKED)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
