"""The tests' process: it runs each statement against proxies for the answer, and alone reports the verdict."""

import os
import reprlib
from typing import Any, NoReturn

from .link import Link
from .proxy import cast

_brief = reprlib.Repr()
_brief.maxlist = _brief.maxtuple = _brief.maxset = _brief.maxdict = 12
_brief.maxstring = _brief.maxother = 80


def run_tests(suite: dict[str, Any], link: Link, report: int) -> None:
    def say(line: str) -> None:
        os.write(report, " ".join(line.split())[:700].encode(errors="replace") + b"\n")

    def end(line: str) -> NoReturn:
        say(line)
        os._exit(0)

    # At once, so that no `except` in a test can take the answer's exit for the error that it expects.
    link.on_break = lambda reason: end(f"failed {reason}")
    names: dict[str, Any] = {"__name__": "tests"}
    sources = {f"<test {number}>": test for number, test in enumerate(suite["tests"], 1)}
    steps = {"<the setup>": suite["setup"], **sources} if suite["setup"] else sources
    try:
        if any("random" in source for source in (suite["prelude"], *steps.values())):
            __import__("random").seed(0)
        if suite["prelude"]:
            exec(suite["prelude"], names)
    except BaseException as error:
        end(f"unfit {_describe(error)}")
    say("loading the answer")
    try:
        answer = link.load()
        for name in suite["wanted"]:
            try:
                names[name] = cast(getattr(answer, name), "class" if name in suite["classes"] else "object")
            except AttributeError:
                end(f"failed it does not define `{name}`")
    except BaseException as error:
        end(f"failed {_describe(error)}")
    for label, source in steps.items():
        say(label[1:-1])
        link.last_call = None
        try:
            exec(compile(source, label, "exec"), names)
        except BaseException as error:
            if isinstance(error, ImportError) and not _came_from_answer(error):
                end(f"unfit {_describe(error)}")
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


def _describe(error: BaseException) -> str:
    try:
        detail = str(error)[:200]
    except Exception:
        detail = ""
    return f"{type(error).__name__}: {detail}" if detail else type(error).__name__


def _explain(error: BaseException, steps: dict[str, str], link: Link) -> str:
    places = [(steps[file].splitlines(), number) for file, number in _frames(error) if file in steps]
    line = "".join(places[-1][0][places[-1][1] - 1 :][:1]).strip() if places else ""
    line = f"`{line[:200]}`"
    if not isinstance(error, AssertionError) or _came_from_answer(error):
        return f"{line} raised {_describe(error)}"
    if link.last_call is None:
        return f"{line} failed"
    arguments, result = link.last_call
    return f"{line} failed; given ({', '.join(map(_show, arguments))[:200]}), it returned {_show(result)}"


def _show(value: object) -> str:
    try:
        return _brief.repr(value)
    except ValueError:
        return "a number too long to show"
