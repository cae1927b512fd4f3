"""The tests' process: it runs each statement against proxies for the answer, and alone reports the verdict."""

import __future__

import builtins
import os
import sys
from types import ModuleType
from typing import Any, NoReturn

from .discovery import run_found, watch_unittest
from .link import Link
from .proxy import Proxy, cast
from .reasons import describe, failed_check, raised, undefined


def run_tests(suite: dict[str, Any], link: Link, report: int) -> None:
    def say(line: str) -> None:
        os.write(report, " ".join(line.split())[:700].encode(errors="replace") + b"\n")

    def end(line: str) -> NoReturn:
        say(line)
        os._exit(0)

    def fail(error: BaseException) -> NoReturn:
        is_unfit = isinstance(error, ImportError) or (isinstance(error, SyntaxError) and error.filename in steps)
        if is_unfit and not _came_from_answer(error):
            end(f"unfit {describe(error)}")
        end(f"failed {_explain(error, steps, link)}")

    # At once, so that no `except` in a test can take the answer's exit for the error that it expects.
    link.on_break = lambda reason: end(f"failed {reason}")
    link.passes_exits = True
    module = sys.modules["__main__"] = ModuleType("__main__")  # so that tests under a main guard run
    names = vars(module)
    names["__run_found__"] = run_found
    sources = {f"<test {number}>": test for number, test in enumerate(suite["tests"], 1)}
    steps = {"<the setup>": suite["setup"], **sources} if suite["setup"] else sources
    try:
        if any("random" in source for source in (suite["prelude"], *steps.values())):
            __import__("random").seed(0)
        if any("unittest" in source for source in (suite["prelude"], *steps.values())):
            watch_unittest(fail)
        if suite["prelude"]:  # whose annotations may name classes that are still to come from the answer
            exec(compile(suite["prelude"], "<string>", "exec", __future__.annotations.compiler_flag), names)
    except BaseException as error:
        end(f"unfit {describe(error)}")
    say("loading the answer")
    try:
        answer = link.load()
        variables = set()
        for name in suite["wanted"]:
            try:
                names[name] = cast(getattr(answer, name), "class" if name in suite["classes"] else "object")
            except AttributeError:
                if not any("import *" in source for source in steps.values()):  # which may yet supply it
                    end(f"failed {undefined(name)}")
            else:
                if not isinstance(names[name], Proxy | type) and name not in vars(builtins):
                    variables.add(name)
                    del names[name]
        if variables:
            names["__builtins__"] = _WithVariables(link, answer, variables)
    except BaseException as error:
        end(f"failed {describe(error)}")
    for label, source in steps.items():
        say(label[1:-1])
        link.last_call = None
        try:
            exec(compile(source, label, "exec"), names)
        except BaseException as error:
            # `unittest.main()` exits when all is well.
            if not isinstance(error, SystemExit) or error.code or _came_from_answer(error):
                fail(error)
    end("passed")


class _WithVariables(dict[str, Any]):
    """Builtins that also give the answer's global variables, read anew whenever a call may have changed them."""

    def __init__(self, link: Link, answer: Any, variables: set[str]) -> None:
        super().__init__(__import__=__import__, __build_class__=builtins.__build_class__)
        self._link, self._answer, self._variables = link, answer, variables
        self._read: dict[str, tuple[int, Any]] = {}

    def __missing__(self, name: str) -> Any:
        if name not in self._variables:
            return vars(builtins)[name]
        if name not in self._read or self._read[name][0] != self._link.actions:
            self._read[name] = (self._link.actions, getattr(self._answer, name))
        return self._read[name][1]


def _frames(error: BaseException) -> list[tuple[str, int]]:
    frames, entry = [], error.__traceback__
    while entry:
        frames.append((entry.tb_frame.f_code.co_filename, entry.tb_lineno))
        entry = entry.tb_next
    return frames


def _came_from_answer(error: BaseException) -> bool:
    return any(file == Link.ask.__code__.co_filename for file, _ in _frames(error))


def _explain(error: BaseException, steps: dict[str, str], link: Link) -> str:
    places = [(steps[file].splitlines(), number) for file, number in _frames(error) if file in steps]
    line = "".join(places[-1][0][places[-1][1] - 1 :][:1]).strip() if places else ""
    if isinstance(error, AssertionError) and not _came_from_answer(error):
        return failed_check(line, link.last_call)
    return raised(line, describe(error))
