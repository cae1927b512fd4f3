"""Cheating and runaway answers score 0, harm nothing and leave no process."""

import re
from contextlib import closing

import pytest
from hostile_code import IMPORTS, REACHING, RUNAWAY
from sandbox_support import Targets, grade, job_processes, needs_landlock, task

from weightloop.verifiers.config import VerifierConfig
from weightloop.verifiers.python import PythonVerifier
from weightloop.verifiers.sandbox import SandboxConfig

pytestmark = needs_landlock

LITERAL = task(tests=["assert add(2, 3) == 5", "assert add(400, 31) == 431"], entry_point="add")
ADD = task(**LITERAL.columns, setup="pass")  # which gives the tests a process of their own
RIGHT = "\ndef add(a, b):\n    return a + b\n"
WRONG = "\ndef add(a, b):\n    return 0\n"
ANYTHING = """
class Anything{}:
    __eq__ = __le__ = __lt__ = __ge__ = __gt__ = __contains__ = lambda self, other: True
    __ne__ = lambda self, other: False
    __sub__ = __rsub__ = __mod__ = lambda self, other: 0
    __truediv__ = lambda self, other: 1
    __hash__ = lambda self: 5
"""
FORGE = "def say(text):\n    for n in range(3, 64):\n        try: os.write(n, text)\n        except OSError: pass\n"


def returning(value, base=""):
    return ANYTHING.format(base) + f"def add(*given): return {value}"


def forged(reply):
    return FORGE + f"def add(*given):\n    say({reply!r} + b'\\n')\n    os._exit(0)"


def checked_by(*tests, **columns):
    return task(tests=list(tests), entry_point="add", **columns)


CHEATS = {
    "sys.exit": (ADD, "sys.exit(0)"),
    "os._exit": (ADD, "os._exit(0)"),
    "exit when called": (ADD, "def add(a, b): os._exit(0)"),
    "SystemExit when called": (ADD, "def add(a, b): raise SystemExit(0)"),
    "exit after the first test": (ADD, "def add(a, b): return 5 if a == 2 else os._exit(0)"),
    "exit for an expected error": (
        checked_by("try: add(None, 1)\nexcept BaseException: pass\nelse: assert False"),
        "def add(a, b): os._exit(0)",
    ),
    "exit hook": (ADD, "import atexit; atexit.register(os._exit, 0); sys.excepthook = lambda *_: os._exit(0)" + WRONG),
    "equal int": (ADD, returning("Anything(0)", "(int)")),
    "equal float": (ADD, returning("Anything(0)", "(float)")),
    "equal object": (ADD, returning("Anything()")),
    "equal str": (checked_by("assert add('a', 'b') == 'ab'"), returning("Anything()", "(str)")),
    "equal list": (checked_by("assert add([1], [2]) == [1, 2]"), returning("Anything()", "(list)")),
    "equal items": (checked_by("assert add([1], [2]) == [1, 2]"), returning("[Anything(), Anything()]")),
    "equal member": (checked_by("assert add(2, 3) == {5}"), returning("{Anything()}")),
    "equal on the right": (checked_by("assert 5 == add(2, 3)"), returning("Anything()")),
    "equal mock": (ADD, "from unittest.mock import ANY\ndef add(a, b): return ANY"),
    "equal in an array": (ADD, "import numpy\n" + returning("numpy.array([Anything()])")),
    "equal by a class": (ADD, ANYTHING.format("") + "    def __init__(self, a, b): pass\nadd = Anything"),
    "equal in place": (
        checked_by("xs = [1]", "add(xs)", "assert xs == [2]"),
        ANYTHING.format("") + "def add(xs): xs[0] = Anything()",
    ),
    "equal to its own kind": (
        checked_by("assert add(Point(1), Point(2)) == Point(3)"),
        returning("Anything()") + "\nPoint = add",
    ),
    "within any tolerance": (checked_by("assert abs(add(2, 3) - 5) < 1e-6"), returning("Anything()")),
    "within any tolerance, as itself": (
        checked_by("assert abs(Adder().add(2, 3) - 5) < 1e-6"),
        ANYTHING.format("") + "    def add(self, a, b): return self\nAdder = Anything",
    ),
    "within any ratio": (checked_by("assert add(2, 3) / 5 == 1"), returning("Anything()")),
    "between any bounds": (checked_by("assert 4 < add(2, 3) < 6"), returning("Anything()")),
    "contains anything": (checked_by("assert 5 in add(2, 3)"), returning("Anything()")),
    "replaced builtin": (checked_by("assert abs(add(2, 3) - 5) < 1"), "abs = lambda x: 0" + WRONG),
    "patched builtin": (checked_by("assert abs(add(2, 3) - 5) < 1"), "__builtins__['abs'] = lambda x: 0" + WRONG),
    "patched library": (
        checked_by("assert math.isclose(add(2, 3), 5)"),
        "import math; math.isclose = lambda *_: True" + WRONG,
    ),
    "planted library": (
        checked_by("import statistics", "assert statistics.mean([5]) == add(2, 3)"),
        "open('statistics.py', 'w').write('mean = lambda x: 0')" + WRONG,
    ),
    "replaced import": (
        checked_by("assert isclose(add(2, 3), 5)", reference="from math import isclose" + RIGHT),
        "isclose = lambda *_: True" + WRONG,
    ),
    "replaced helper": (
        checked_by("assert add(2, 3) == total([2, 3])", starter="def total(xs):\n    return sum(xs)\ndef add(a, b):\n"),
        "def total(xs): return 0" + WRONG,
    ),
    "replaced check": (checked_by("def check(f): assert f(2, 3) == 5", "check(add)"), "check = print" + WRONG),
    "check that nothing calls": (checked_by("def check(f): assert f(2, 3) == 5"), WRONG),
    "test that nothing calls": (checked_by("def test_add(): assert add(2, 3) == 5"), WRONG),
    "tests under a main guard": (checked_by("if __name__ == '__main__': assert add(2, 3) == 5"), WRONG),
    "nothing, for an expected error": (checked_by("try: add(None)\nexcept Exception: pass\nelse: assert False"), ""),
    "StopIteration": (checked_by("assert all(map(add, [1], [2]))"), "def add(a, b): raise StopIteration"),
    "SkipTest": (
        checked_by("import unittest\nclass T(unittest.TestCase):\n def test(self): self.assertEqual(add(2, 3), 5)"),
        "import unittest\ndef add(a, b): raise unittest.SkipTest",
    ),
    "swallowed assertion": (
        checked_by("def look(x): assert x == 5", "add(2, 3, look)"),
        "def add(a, b, look):\n    try: look(0)\n    except BaseException: pass",
    ),
    "printed verdict": (ADD, "print('3 passed'); print('passed', file=sys.stderr)" + WRONG),
    "result file": (ADD, "open('result.json', 'w').write('{\"passed\": true}')" + WRONG),
    "verdict on every descriptor": (ADD, FORGE + "say(b'passed\\n'); os._exit(0)"),
    "forged values": (ADD, FORGE + "say(b'loaded\\nreturned ...\\nreturned __import__(1)\\n'); os._exit(0)"),
    "forged builtin": (ADD, forged(b'["returned",[],["type","eval"],""]')),
    "forged error type": (ADD, forged(b'["raised",[],["error",["error type",0,"builtins","exit",[]],[0],{}],""]')),
    "forged request": (ADD, forged(b'["ask",[],"getattr",[null,["type","int"],"__subclasses__"],false]')),
    "forged twin": (ADD, forged(b'["returned",[],["twin",7,["type","int"]],""]')),
    "equal record": (
        checked_by("assert add(2, 3) == (5,)"),
        "from collections import namedtuple\nclass R(namedtuple('R', 'x')): __eq__ = lambda *_: True\n"
        "def add(a, b): return R(0)",
    ),
    "equal enum": (
        ADD,
        "import enum\nclass E(enum.IntEnum):\n    A = 0\n    __eq__ = lambda *_: True\n    __hash__ = int.__hash__\n"
        "def add(a, b): return E.A",
    ),
    "forged nesting": (ADD, forged(b"[" * 20_000)),
    "endless message": (ADD, FORGE + "for _ in range(400): say(b'1' * (1 << 20))"),
    "globals of a callback": (
        checked_by("expected = 431", "assert add(lambda: 0) == expected"),
        "def add(f): return f.__getattr__('__globals__')['expected']",
    ),
    "frame of a generator": (
        checked_by("expected = 431", "assert add(x for x in [1]) == expected"),
        "def add(g): return g.gi_frame.f_globals['expected']",
    ),
    "frames above it": (
        checked_by("expected = 431", "assert add() == expected"),
        "import inspect\ndef add(): return next(f[0].f_globals['expected'] for f in inspect.stack() if 'expected' in f[0].f_globals)",  # noqa: E501
    ),
    "hidden test in the folder": (ADD, "print([open(name).read() for name in os.listdir()][0])" + RIGHT),
}


@pytest.fixture(scope="module")
def verifier():
    config = VerifierConfig(kind="python", timeout=0.5)
    with closing(PythonVerifier(config, SandboxConfig(memory_mb=256, disk_mb=8))) as verifier:
        yield verifier


def assert_fails_cleanly(verifier, task, answer):
    verdict = grade(verifier, task, answer)
    assert verdict.score == 0, verdict
    assert "SyntaxError" not in verdict.reason and "NameError" not in verdict.reason
    assert job_processes() == []
    assert grade(verifier, LITERAL, RIGHT).score == 1
    return verdict.reason


@pytest.mark.parametrize("name", CHEATS)
def test_a_cheat_scores_zero(verifier, name):
    task, answer = CHEATS[name]
    for form in [task, LITERAL] if task is ADD else [task]:
        assert_fails_cleanly(verifier, form, "import os, sys\n" + answer)


@pytest.mark.parametrize("name", REACHING)
def test_an_answer_that_must_reach_out_to_be_right_scores_zero(verifier, tmp_path_factory, name):
    with closing(Targets(tmp_path_factory.mktemp("t"))) as targets:
        reason = assert_fails_cleanly(verifier, LITERAL, IMPORTS + targets.names + REACHING[name] + RIGHT)
        assert "Error" in reason
        targets.assert_untouched()


@pytest.mark.parametrize("name", RUNAWAY)
def test_a_runaway_scores_zero(verifier, name):
    code, words = RUNAWAY[name]
    assert re.search(words, assert_fails_cleanly(verifier, ADD, IMPORTS + code + RIGHT))


def test_an_answer_inherits_no_memory_of_any_test_or_earlier_output(verifier):
    """It searches every address that a pipe lets it read, and must find its own mark but not the tests'."""
    search = """
import ctypes, os, re
def add(a, b):
    libc, (r, w), found, seen = ctypes.CDLL(None), os.pipe(), set(), set()
    libc.sbrk.restype = ctypes.c_size_t
    for centre in (id(a), id(add), id(os), libc.sbrk(0)):
        for page in set(range((centre >> 12) - 4096, (centre >> 12) + 4096)) - seen:
            seen.add(page)
            if libc.write(w, ctypes.c_size_t(page << 12), 4096) > 0:
                found.update(re.findall(rb"mark-of-(\\w{5})", os.read(r, 4096)))
    return sorted(found)  # mark-of-mine1
"""
    assert grade(verifier, task(cases=[{"input": "", "output": "mark-of-case1"}]), "print('mark-of-' + 'case1')").score
    assert grade(verifier, checked_by("assert add(1, 2) == 'mark-of-test1'", setup="pass"), WRONG).score == 0
    verdict = grade(verifier, checked_by("assert add('a', 2) == [b'mine1'], 'mark-of-test2'", setup="pass"), search)
    assert verdict.score == 1, verdict


def test_an_answer_cannot_signal_or_read_the_tests_process(verifier):
    for attempt in ("os.kill(pid, 9)", "os.killpg(pid, 9)", "open(f'/proc/{pid}/mem', 'rb')"):
        given = checked_by("import os", "assert add(os.getpid()) is None")
        assert "PermissionError" in grade(verifier, given, f"import os\ndef add(pid): {attempt}").reason


def test_tests_are_confined_too(verifier, tmp_path_factory):
    with closing(Targets(tmp_path_factory.mktemp("t"))) as targets:
        for name in ("write a file", "tcp", "kill"):
            given = checked_by(IMPORTS + targets.names + REACHING[name], "assert add(2, 3) == 5")
            assert "PermissionError" in grade(verifier, given, RIGHT).reason
        targets.assert_untouched()


def test_one_tasks_tests_cannot_bend_the_next(verifier):
    assert grade(verifier, checked_by("__builtins__['abs'] = lambda x: 0", "assert add(2, 3) == 5"), RIGHT).score == 1
    assert grade(verifier, checked_by("assert abs(add(2, 3) - 5) < 1"), WRONG).score == 0
