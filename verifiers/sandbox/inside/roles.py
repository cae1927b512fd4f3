"""What a confined process does: run a script, a command, an answer under test or on given arguments, or the tests."""

import atexit
import contextlib
import marshal
import os
import signal
import sys
from types import ModuleType
from typing import Any

from .link import Link
from .reasons import describe
from .tests import run_tests

RECURSION_LIMIT = 10_000
"""Copying a nested value takes several frames for each level."""


def play(part: dict[str, Any], descriptors: list[int]) -> int:
    """Returns the exit status."""
    if part["role"] == "command":
        for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored, signal.SIG_DFL)
        os.execv("/bin/sh", ["sh", "-c", part["command"]])
    sys.setrecursionlimit(RECURSION_LIMIT)
    if part["role"] == "script":
        return _run_script(part["code"])
    if part["role"] == "calls":
        _make_calls(part["code"], part["calls"], *descriptors)
    elif part["role"] == "tests":
        run_tests(part, Link(*descriptors[:2], guarded=True), report=descriptors[2])
    else:
        Link(*descriptors, guarded=False).serve(lambda: _execute(part["code"], "answer"))
    return 0


def _execute(code: str, name: str) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = "answer.py"
    exec(compile(code, "answer.py", "exec"), vars(module))
    return module


def _make_calls(code: str, calls: list[tuple[str, tuple[Any, ...]]], report: int) -> None:
    def say(line: str) -> None:
        os.write(report, f"{line}\n".encode(errors="replace"))

    try:
        module = _execute(code, "answer")
    except BaseException as error:
        return say(describe(error))
    say("loaded")
    for name, arguments in calls:
        if not hasattr(module, name):
            return say("undefined")
        try:
            result = getattr(module, name)(*arguments)
        except BaseException as error:
            return say(f"raised {describe(error)}")
        try:
            marshal.dumps(result)  # which refuses subclasses, and with them any `__repr__` of the answer's
            say(f"returned {ascii(result)[:10_000]}")
        except Exception:
            return say("odd")


def _run_script(code: str) -> int:
    """Ends as an interpreter would, but without the slow tearing down of every module."""
    status = 0
    sys.path.insert(0, "")
    try:
        _execute(code, "__main__")
    except SystemExit as request:
        status = request.code or 0
        if not isinstance(status, int):
            print(status, file=sys.stderr)
            status = 1
    except BaseException as error:
        _print_traceback(error, code)
        status = 1
    if threading := sys.modules.get("threading"):
        threading._shutdown()
    atexit._run_exitfuncs()
    streams = [sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__]
    vars(sys.modules["__main__"]).clear()  # which flushes the files that it left open
    for stream in streams:
        with contextlib.suppress(Exception):
            stream.flush()
    return status & 0xFF


def _print_traceback(error: BaseException, code: str) -> None:
    import linecache
    import traceback

    linecache.cache["answer.py"] = (len(code), None, code.splitlines(keepends=True), "answer.py")
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename != "answer.py":
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)
