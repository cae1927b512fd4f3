"""Running the test functions and classes that a task defines, as unittest and pytest would."""

import sys
from collections.abc import Callable, Iterator
from itertools import product
from types import CoroutineType
from typing import Any

_ran: set[type] = set()


def watch_unittest(fail: Callable[[BaseException], object]) -> None:
    """A runner only prints its failures, so each is made to end the tests at once."""
    import unittest

    def note(_: object, *details: Any) -> None:
        if details[-1]:  # a subtest that passed has no error
            fail(details[-1][1])

    def start(self: object, test: object) -> None:
        _ran.add(type(test))
        start_as_usual(self, test)

    result: Any = unittest.TestResult
    start_as_usual, result.startTest = result.startTest, start
    result.addError = result.addFailure = result.addSubTest = note


def run_found(found: Any) -> None:
    """Runs a test function, a plain class of them, or a `TestCase` that no runner has run."""
    unittest = sys.modules.get("unittest")
    if not isinstance(found, type):
        for arguments in _argument_sets(found):
            _finish(found(**arguments))
    elif not (unittest and issubclass(found, unittest.TestCase)):
        for method in (name for name in dir(found) if name.startswith("test") and callable(getattr(found, name))):
            _run_method(found, method)
    elif found not in _ran:
        unittest.defaultTestLoader.loadTestsFromTestCase(found).run(unittest.TestResult())


def _run_method(kind: type, name: str) -> None:
    for arguments in _argument_sets(kind, getattr(kind, name)):
        instance = kind()
        method = getattr(instance, name)
        _call_hook(getattr(instance, "setup_method", None), method)
        _finish(method(**arguments))
        _call_hook(getattr(instance, "teardown_method", None), method)


def _call_hook(hook: Any, method: object) -> None:
    if hook:
        hook(*[method][: hook.__code__.co_argcount - 1])


def _argument_sets(*marked: object) -> Iterator[dict[str, Any]]:
    """One for each combination of `pytest.mark.parametrize`'s rows."""
    marks = [mark for each in marked for mark in getattr(each, "pytestmark", [])]
    for rows in product(*(_rows(*mark.args, **mark.kwargs) for mark in marks if mark.name == "parametrize")):
        yield {name: value for row in rows for name, value in row.items()}


def _rows(argnames: Any, argvalues: Any, **_: object) -> Iterator[dict[str, Any]]:
    is_text = isinstance(argnames, str)
    names = argnames.replace(",", " ").split() if is_text else argnames
    for row in argvalues:
        if type(row).__name__ == "ParameterSet":
            row = row.values
        elif is_text and "," not in argnames:
            row = [row]
        yield dict(zip(names, row, strict=True))


def _finish(result: object) -> None:
    if isinstance(result, CoroutineType):
        import asyncio

        asyncio.run(result)
