"""The tests' process: it runs each statement against proxies for the answer, and alone reports the verdict."""

import os
import sys
from types import ModuleType
from typing import Any, NoReturn

from .link import Link
from .proxy import cast
from .reasons import describe, failed_check, raised, undefined


def run_tests(suite: dict[str, Any], link: Link, report: int) -> None:
    def say(line: str) -> None:
        os.write(report, " ".join(line.split())[:700].encode(errors="replace") + b"\n")

    def end(line: str) -> NoReturn:
        say(line)
        os._exit(0)

    # At once, so that no `except` in a test can take the answer's exit for the error that it expects.
    link.on_break = lambda reason: end(f"failed {reason}")
    link.passes_exits = True
    module = sys.modules["__main__"] = ModuleType("__main__")  # so that tests under a main guard run
    names = vars(module)
    sources = {f"<test {number}>": test for number, test in enumerate(suite["tests"], 1)}
    steps = {"<the setup>": suite["setup"], **sources} if suite["setup"] else sources
    try:
        if any("random" in source for source in (suite["prelude"], *steps.values())):
            __import__("random").seed(0)
        if suite["prelude"]:
            exec(suite["prelude"], names)
    except BaseException as error:
        end(f"unfit {describe(error)}")
    say("loading the answer")
    try:
        answer = link.load()
        for name in suite["wanted"]:
            try:
                names[name] = cast(getattr(answer, name), "class" if name in suite["classes"] else "object")
            except AttributeError:
                if not any("import *" in source for source in steps.values()):  # which may yet supply it
                    end(f"failed {undefined(name)}")
    except BaseException as error:
        end(f"failed {describe(error)}")
    for label, source in steps.items():
        say(label[1:-1])
        link.last_call = None
        try:
            exec(compile(source, label, "exec"), names)
        except BaseException as error:
            if not _came_from_answer(error):
                if isinstance(error, SystemExit) and not error.code:  # as `unittest.main()` ends when all is well
                    continue
                if isinstance(error, ImportError) or (isinstance(error, SyntaxError) and error.filename == label):
                    end(f"unfit {describe(error)}")
            end(f"failed {_explain(error, steps, link)}")
    end("passed")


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
