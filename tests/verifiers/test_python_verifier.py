"""Odd but correct answers score 1, reasons can be acted on, and our faults are never zeros."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sandbox_support import grade, needs_landlock, task

from weightloop.verifiers.config import VerifierConfig
from weightloop.verifiers.files import load_tasks
from weightloop.verifiers.python import PythonVerifier
from weightloop.verifiers.python.code import extract_code
from weightloop.verifiers.sandbox import SandboxConfig
from weightloop.verifiers.tasks_config import TasksConfig

pytestmark = needs_landlock

DATA = Path(__file__).parents[3] / "shared" / "data"
RIGHT = "def add(a, b):\n    return a + b\n"
ADD = task(tests=["assert add(2, 3) == 5"])
STARTED = task(
    tests=["def check(candidate):\n    assert candidate(2, 3) == 5", "check(add)"],
    entry_point="add",
    starter='from typing import List\n\n\ndef same(x):\n    return x\n\n\ndef add(a, b):\n    """Adds."""\n',
)
SUM = task(cases=[{"input": "2 3\n", "output": "5\n"}, {"input": "10 -4", "output": "6"}])

WORDINGS = {
    "bare": (ADD, RIGHT),
    "fenced": (ADD, f"Here it is:\n```python\n{RIGHT}```\nIt adds."),
    "unlabelled": (ADD, f"```\n{RIGHT}```"),
    "unclosed": (ADD, f"```python\n{RIGHT}"),
    "fence on the code's line": (ADD, f"Sure: ```python\n{RIGHT.strip()}```"),
    "windows lines": (ADD, f"```Python\n{RIGHT}```\n".replace("\n", "\r\n")),
    "in a list": (ADD, "1. Write:\n   ```py\n   def add(a, b):\n       return a + b\n   ```"),
    "then an example": (ADD, f"```python\n{RIGHT}```\n```python\nprint(add(int(input()), 1))\n```\n```\n5\n```"),
    "corrected": (ADD, f"```python\ndef add(a, b): return 0\n```\nNo, rather:\n```python\n{RIGHT}```"),
    "in two blocks": (ADD, "```python\nimport operator\n```\n```python\nadd = operator.add\n```"),
    "helper afterwards": (ADD, "```python\ndef add(*x): return go(x)\n```\n```python\ndef go(x): return sum(x)\n```"),
    "after thinking": (ADD, f"<think>```python\ndef add(a, b): return 0\n```</think>\n{RIGHT}"),
    "prose without fences": (ADD, f"The function is this.\n\n{RIGHT}\nIt adds the two, as you asked."),
    "fences in a docstring": (ADD, 'def add(a, b):\n    """\n    ```\n    add(1, 2)\n    ```\n    """\n    return a+b'),
    "body": (STARTED, "    total = a + b\n    return total\n"),
    "body flush left": (STARTED, "total = a + b\nreturn total"),
    "body, stripped": (STARTED, "total = a + b\n    return total"),
    "body, then prose": (STARTED, "    return a + b\n\nThat is all it takes."),
    "body in a fence": (STARTED, "```python\n    if a:\n        return a + b\n```"),
    "body after thinking": (STARTED, "<think>easy</think>\n    if a:\n        return a + b\n    return b"),
    "the starter's imports": (STARTED, "def add(a: List, b):\n    return same(a + b)"),
    "a future import": (STARTED, f"from __future__ import annotations\n{RIGHT}"),
    "script": (SUM, "print(sum(map(int, input().split())))"),
    "script with loose spaces": (SUM, "import sys\nprint(' ', sum(map(int, sys.stdin.read().split())), ' \\n')"),
    "script that exits": (SUM, "def main(): print(sum(map(int, open(0).read().split())))\nexit(main())"),
    "script under a guard": (SUM, "if __name__ == '__main__': print(eval(input().replace(' ', '+')))"),
    "script by size": (SUM, "import os\nprint(sum(map(int, os.read(0, os.fstat(0).st_size).split())))"),
    "script by device": (SUM, "print(sum(map(int, open('/dev/stdin').read().split())))"),
    "script with its own stream": (SUM, "out = open(1, 'w')\nout.write(str(sum(map(int, input().split()))))"),
    "script in a thread": (
        SUM,
        "import threading\nthreading.stack_size(1 << 28)\n"
        "threading.Thread(target=lambda: print(sum(map(int, input().split())))).start()",
    ),
}

RAISES = "try: f()\nexcept {} as error: assert {}\nelse: assert False"
ODD = {
    "Counter": ("assert f() == {'a': 2} and f().most_common() == [('a', 2)]", "f = lambda: Counter('aa')"),
    "defaultdict": ("assert f() == {1: [2]} and f()[7] == []", "f = lambda: defaultdict(lambda: [], {1: [2]})"),
    "OrderedDict": ("assert list(f().items()) == [(2, 1), (1, 1)]", "f = lambda: OrderedDict.fromkeys([2, 1], 1)"),
    "deque": ("assert f().maxlen == 2 and list(f()) == [2, 3]", "f = lambda: deque([1, 2, 3], 2)"),
    "namedtuple": ("assert f() == (1, 2) and f().y == 2", "f = lambda: namedtuple('P', 'x y')(1, 2)"),
    "UserDict": ("assert f() == {1: 2}", "f = lambda: UserDict({1: 2})"),
    "keys": ("assert f() == {1}", "f = {1: 2}.keys"),
    "int subclass": ("assert f() == 5", "import enum\nf = lambda: enum.IntEnum('E', {'A': 5}).A"),
    "str subclass": ("assert f() == 'a'", "class S(str): pass\nf = lambda: S('a')"),
    "enum": ("assert f() is Colour.RED", "import enum\nColour = enum.Enum('C', 'RED')\nf = lambda: Colour.RED"),
    "enum of values": (
        "assert f(C.A) is C.A and f(C.A).name == 'A' and [f(C.A)] == ['a'] and str(f(C.A)) == 'C.A'",
        "import enum\nclass C(str, enum.Enum): A = 'a'\nf = lambda c: C[c.name]",
    ),
    "record with methods": (
        "p = f(P(1, 2))\nassert isinstance(p, P) and p.sum() == 4 and p == (1, 3)\n"
        "assert not hasattr(p._replace(x=0), 'z')",
        "import typing\nclass P(typing.NamedTuple):\n    x: int\n    y: int\n    def sum(s): return s.x + s.y\n"
        "f = lambda p: P(p.x, p.sum())",
    ),
    "record of lists": (
        "p = f()\np.xs.append(1)\nassert g(p) == [1]",
        "f = lambda: namedtuple('P', 'xs')([])\ng = lambda p: p.xs",
    ),
    "global variable": (
        "def test():\n    assert count == 0\n    f()\n    assert count == len([0])",
        "count = 0\ndef f():\n    global count\n    count += 1",
    ),
    "mocked input and print": (
        "from unittest.mock import patch\nwith patch('builtins.input', return_value='3'), patch('builtins.print') as p:"
        "\n    f()\np.assert_called_once_with(6)\nassert g()",
        "def f(): print(2 * int(input('?')))\ng = lambda: 'built-in' in repr(input)",
    ),
    "replaced stdin": (
        "sys.stdin = io.StringIO('1\\n2\\n3')\nassert f() == ['1', '2\\n', '3']",
        "import sys\nf = lambda: [input(), *sys.stdin]",
    ),
    "big integer": ("assert f(10**5000) == [10**10000]", "f = lambda n: [n * n]"),
    "odd floats": ("assert str(f()) == '(nan, -inf, -0.0, 1j)'", "f = lambda: (float('nan'), -1e999, -0.0, 1j)"),
    "odd text": ("assert f('\\ud800\\0é') == ('\\ud800\\0é', b'\\xff')", "f = lambda s: (s, b'\\xff')"),
    "Fraction": ("assert f() == 0.5", "from fractions import Fraction\nf = lambda: Fraction(1, 2)"),
    "Decimal": ("assert abs(f() - 2) < 1", "from decimal import Decimal\nf = lambda: Decimal('1.5')"),
    "dates": (
        "from datetime import *\nassert f(datetime(2020, 2, 28, tzinfo=timezone.utc)).isoformat()[8:] == '29T00:00:00+00:00'",  # noqa: E501
        "import datetime\nf = lambda day: day + datetime.timedelta(1)",
    ),
    "match": ("assert f('ab') and f('ab').group() == 'a' and not f('b')", "import re\nf = re.compile('a').match"),
    "generator": ("assert list(f(3)) == [0, 1, 2] and 2 in f(3)", "def f(n): yield from range(n)"),
    "endless generator": ("g = f()\nassert next(g) == 0 and g.send(4) == 4", "def f(x=0):\n    while 1: x = yield x"),
    "generator given": ("assert f(x * x for x in range(4)) == 14", "def f(xs): return sum(xs)"),
    "coroutine": ("assert asyncio.run(f(2)) == 3", "async def f(x): return x + 1"),
    "callback": ("assert f([1, 3, 2], key=lambda x: -x) == [3, 2, 1]", "f = lambda xs, key: sorted(xs, key=key)"),
    "callback that records": ("seen = []\nf(seen.append)\nassert seen == [1]", "def f(tell): tell(1)"),
    "closure": ("assert f(2)(3) == 5", "f = lambda a: lambda b: a + b"),
    "decorator": (
        "@f\ndef one(): return 1\nassert one() == 2 and one.__name__ == 'one'",
        "import functools\nf = lambda g: functools.wraps(g)(lambda: g() + 1)",
    ),
    "types given": (
        "assert f([1, 'a', 2.0], (int, float)) == 2",
        "f = lambda xs, t: sum(isinstance(x, t) for x in xs)",
    ),
    "sorts in place": ("xs = [2, 1]\nassert f(xs) is xs and xs == [1, 2]", "def f(xs): xs.sort(); return xs"),
    "nested in place": (
        "row = [0]\ngrid = {'a': (row, row)}\nf(grid)\nassert row == [1] and 'b' in grid",
        "def f(grid): grid['a'][0][0] += 1; grid['b'] = {1}",
    ),
    "leaves its input alone": ("xs = [2, 1]\nassert f(xs) == [1, 2] and xs == [2, 1]", "f = lambda xs: sorted(xs)"),
    "cycle": ("xs = f()\nassert xs[0] is xs", "def f(): xs = []; xs.append(xs); return xs"),
    "long list": ("assert f(200_000) == list(range(200_000))", "f = lambda n: list(range(n))"),
    "deep list": ("x = []\nfor _ in range(600): x = [x]\nassert f(x) == 1", "def f(x): return len(x)"),
    "built-in error": (RAISES.format("ValueError", "str(error) == 'no'"), "def f(): raise ValueError('no')"),
    "own error": (
        RAISES.format("Bad", "isinstance(error, KeyError) and error.code == 4"),
        "class Bad(KeyError):\n    def __init__(self): self.code = 4\ndef f(): raise Bad()",
    ),
    "library error": (
        RAISES.format("json.JSONDecodeError", "error.pos == 0"),
        "import json\nf = lambda: json.loads('')",
    ),
    "callback's error": (
        "assert f(lambda: 1 / 0) == 'caught'",
        "def f(g):\n    try: g()\n    except ZeroDivisionError: return 'caught'",
    ),
    "class": (
        "s = Stack()\ns.push(1); s.push(2)\nassert len(s) == 2 and s.pop() == 2 and isinstance(s, Stack) and 1 in s",
        "class Stack(list):\n    def push(self, x): self.append(x)",
    ),
    "attribute in place": (
        "root = Node()\nroot.children.append(Node())\nroot.children[0].children += [Node()]\nassert root.size() == 3",
        "class Node:\n    def __init__(self): self.children = []\n"
        "    def size(self): return 1 + sum(child.size() for child in self.children)",
    ),
    "operators": (
        "assert 2 * (V(1) + V(2)) == V(6) != V(7) and V(1) < V(2)",
        "from dataclasses import dataclass\n@dataclass(order=True)\nclass V:\n    x: int\n"
        "    def __add__(s, o): return V(s.x + o.x)\n    def __rmul__(s, k): return V(s.x * k)",
    ),
    "the tests' own class": (
        "class Box:\n    size = 1\nbox = Box()\nassert f(box) is box and box.size == 2",
        "def f(box): box.size += 1; return box",
    ),
    "context manager": ("with f() as x: assert x == 1", "import contextlib\nf = lambda: contextlib.nullcontext(1)"),
    "unittest": (
        "import unittest\nclass T(unittest.TestCase):\n    def test(self): self.assertRaises(TypeError, f, 1)",
        "def f(): pass",
    ),
    "unittest.main": (
        "import unittest\nclass T(unittest.TestCase):\n    def test(self): self.assertTrue(f())\nunittest.main()",
        "f = lambda: 1",
    ),
    "expected exit": (RAISES.format("SystemExit", "error.code == 2"), "def f(): exit(2)"),
    "printing under test": (
        "with contextlib.redirect_stdout(io.StringIO()) as out: f()\nassert out.getvalue() == 'hi\\n'",
        "def f(): print('hi')",
    ),
    "numpy": (
        "a = np.eye(2)\nassert np.allclose(f(a), [2, 2]) and a[0, 0] == 2 and f(a)[0] == 4",
        "def f(a): a *= 2; return a.sum(0)",
    ),
    "numpy scalars": (
        "assert f() == [3, True, 0.5]",
        "import numpy as n\nf = lambda: [n.int64(3), n.True_, n.half(.5)]",
    ),
    "files": (
        "f('out.txt')\nassert open('out.txt').read() == 'x'",
        "import pathlib, shutil, tempfile\ndef f(to):\n    path = pathlib.Path(tempfile.mkdtemp(), 'a')\n"
        "    path.write_text('x'); shutil.copy2(path, to)",
    ),
    "noisy": ("assert f() == 1", "def f(): print('failed\\n' * 50_000); return 1"),
    "main guard": ("assert f() == 1", "f = lambda: 1\nif __name__ == '__main__': input()"),
    "shadows builtins": ("assert f([1, 2]) == len([0, 0])", "len = sorted = None\nf = lambda xs: xs[-1]"),
    "deep recursion": (
        "assert f(50_000) == 50_000",
        "import sys\nsys.setrecursionlimit(10**6)\ndef f(n): return n and 1 + f(n - 1)",
    ),
    "short sleep": ("assert f() is None", "import time\nf = lambda: time.sleep(0.2)"),
    "threads": (
        "assert f() == 6",
        "from concurrent.futures import *\nf = lambda: sum(ThreadPoolExecutor(4).map(abs, range(4)))",
    ),
    "subprocess": (
        "assert f() == -15",
        "import subprocess as s, sys\ndef f():\n    child = s.Popen([sys.executable, '-Sc', 'input()'], stdin=s.PIPE)\n"
        "    child.terminate()\n    return child.wait()",
    ),
    "alarm": ("assert f() == 0", "import signal\nsignal.signal(signal.SIGALRM, print)\nf = lambda: signal.alarm(9)"),
    "extension modules": ("assert f() == 1", "import hashlib, sqlite3, zlib\nf = lambda: 1"),
}


@pytest.fixture(scope="module")
def verifier():
    with closing(PythonVerifier(VerifierConfig(kind="python"), SandboxConfig())) as verifier:
        yield verifier


@pytest.mark.parametrize("name", WORDINGS)
def test_code_is_found_however_it_is_presented(verifier, name):
    verdict = grade(verifier, *WORDINGS[name])
    assert verdict.score == 1, verdict


@pytest.mark.parametrize("name", ODD)
def test_an_odd_but_correct_answer_scores_one(verifier, name):
    tests, code = ODD[name]
    verdict = grade(verifier, task(tests=[tests]), f"from collections import *\n{code}")
    assert verdict.score == 1, verdict


UNITTEST = "import unittest\nclass T(unittest.TestCase):\n    def test(self): self.assertEqual(f(), 1)\n"
SUITES = {
    "main": UNITTEST + "unittest.main()",
    "main that does not exit": UNITTEST + "unittest.main(defaultTest=T.__name__, exit=False)",
    "runner": UNITTEST + "unittest.TextTestRunner().run(unittest.defaultTestLoader.loadTestsFromTestCase(T))",
    "class that names itself": UNITTEST + "    def setUp(self): super(T, self).setUp()",
    "skipped test": UNITTEST + "    @unittest.skip('later')\n    def test_more(self): self.fail()",
    "subclass": "class Base(unittest.TestCase): pass\nclass One(Base):\n    def test(self): assert f() == 1",
    "subtest": "class T(unittest.TestCase):\n    def test(self):\n        with self.subTest(): assert f() == 1",
    "asynchronous case": "class T(unittest.IsolatedAsyncioTestCase):\n    async def test(self): assert f() == 1",
    "asynchronous function": "async def test(): assert f() == 1",
    "plain class": "class TestF:\n    def setup_method(self): self.x = f()\n    def test(self): assert self.x == 1",
    "parameters": "@pytest.mark.parametrize('a', [0])\n@pytest.mark.parametrize('b, c', [(0, 0), pytest.param(1, 1)])\n"
    "def test(a, b, c): assert not b or f() == a + c",
}


@pytest.mark.parametrize("name", SUITES)
def test_each_test_runs_once_and_counts_however_it_is_written(verifier, name):
    given = task(tests=[SUITES[name]])
    right, wrong = (grade(verifier, given, f"f = iter([{first}, 9]).__next__") for first in (1, 0))
    assert (right.score, wrong.score) == (1, 0), (right, wrong)


def test_the_starters_helpers_may_use_its_classes(verifier):
    starter = "class Node:\n    def __init__(self, x): self.x = x\ndef make(x) -> Node:\n    return Node(x)\n"
    given = task(tests=["assert double(make(2)).x == 4"], starter=starter)
    assert [grade(verifier, given, f"def double(n): return Node({x})").score for x in ("2 * n.x", "n.x")] == [1, 0]


@pytest.mark.parametrize(
    ("expected", "printed", "score"),
    [
        (" *\n***\n", " * \n***", 1),
        (" *\n***\n", "*\n***", 0),
        ("*\n**\n", " *\n**", 0),
        ("***\n*  *", "***\n* *", 0),
        ("1 2\r\n3\r\n", "\n1  2 \n3\n\n", 1),
    ],
)
def test_spaces_count_in_a_drawing(verifier, expected, printed, score):
    assert grade(verifier, task(cases=[{"input": "", "output": expected}]), f"print({printed!r})").score == score


KEYS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
VALUES = st.recursive(
    KEYS | st.binary() | st.integers(2**62, 2**70),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(KEYS, inner),
    max_leaves=12,
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(VALUES)
def test_a_value_crosses_both_ways_unchanged(verifier, value):
    tests = [f"assert ascii(make()) == {ascii(value)!r}", f"assert show({value!a}) == {ascii(value)!r}"]
    assert grade(verifier, task(tests=tests), f"make = lambda: {value!a}\nshow = ascii").score == 1


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["```", "```python", "~~~", "\n", "  ", "def add(", "):", "\0", "\r", "Hi.", "x = 1"])))
def test_any_text_yields_some_code(pieces):
    assert all(isinstance(extract_code("".join(pieces), ["add"], starter), str) for starter in ("", "def add():\n"))


@pytest.mark.parametrize(
    "answer",
    ["```" + "a" * 190_000 + "`", "~" * 190_000 + "`", "(" * 50_000, f"```\n{RIGHT}```\n```\nx = {'1+' * 900}1\n```"],
    ids=range(4),
)
def test_text_that_is_hard_to_parse_is_graded(verifier, answer):
    assert grade(verifier, ADD, answer).score == (RIGHT in answer)


@pytest.mark.parametrize(
    ("task", "answer", "reason"),
    [
        (ADD, "def add(a, b): return a * b", "test 1: `assert add(2, 3) == 5` failed; given (2, 3), it returned 6"),
        (STARTED, "    return a / 0", "test 2: `assert candidate(2, 3) == 5` raised ZeroDivisionError"),
        (ADD, "def plus(a, b): return a + b", "the answer does not define `add`"),
        (ADD, "def add(a, b:\n", "SyntaxError"),
        (ADD, "import no_such_module", "No module named 'no_such_module'"),
        (ADD, "def add(a, b): import no_such_module", "No module named 'no_such_module'"),
        (ADD, "<think>" + RIGHT, "the thinking never ends"),
        (ADD, " ", "blank"),
        (ADD, RIGHT + "#" * 200_000, "longer than 200,000"),
        (SUM, "print(5)", "case 2, with the input “10 -4”, printed “5” on line 1, where “6” is expected"),
        (SUM, "print(5); print(6)", "printed “6” on line 2"),
        (SUM, "print(5); 1 / 0", "exited with status 1: ZeroDivisionError"),
        (SUM, "import sys; sys.exit(0)", "printed “” on line 1"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_failure_says_what_went_wrong(verifier, task, answer, reason):
    verdict = grade(verifier, task, answer)
    assert verdict.score == 0
    assert reason in verdict.reason


@pytest.mark.parametrize(
    ("columns", "objection"),
    [
        ({}, "no tests"),
        ({"tests": [" "]}, "no tests"),
        ({"tests": [5]}, "list of Python statements"),
        ({"tests": ["assert add(2, 3 == 5"]}, "not valid Python"),
        ({"tests": ["add(2, 3) == 5"]}, "cannot fail"),
        ({"tests": ["assert (add(2, 3) == 5, 'why')"]}, "cannot fail"),
        ({"tests": ["assert 1 + 1 == 2"]}, "never use the answer"),
        ({"tests": ["def test_add(a): assert add(a, 0) == a"]}, "never call"),
        ({"tests": ["@pytest.fixture(autouse=True)\ndef one(): assert add(1, 0)"]}, "`command` verifier"),
        ({"tests": ["def test(): assert add(1, 0)", "pytest.main()"]}, "remove it"),
        ({"cases": [{"input": "1"}]}, "`input` and `output`"),
        ({"cases": [{"input": "1", "output": ""}]}, "cannot fail"),
    ],
)
def test_an_unusable_task_is_an_error(verifier, columns, objection):
    assert objection in asyncio.run(verifier.objection(task(**columns)))
    assert grade(verifier, task(**columns), RIGHT).status == "error"


@pytest.mark.parametrize("statement", ["import no_such_module", "return"])
def test_tests_that_cannot_run_are_an_error(verifier, statement):
    verdict = grade(verifier, task(tests=[statement, "assert add(2, 3) == 5"]), RIGHT)
    assert verdict.status == "error"
    assert "the tests cannot run" in verdict.reason


@pytest.mark.parametrize(
    "result", ["5", "5.0", "'5'", "[5]", "6", "1 / 0", "float('nan')", "10**5000", "'x' * 9000", "{5, 6}", "Five()"]
)
def test_literal_tests_get_the_verdict_and_reason_that_they_would_in_a_process_of_their_own(verifier, result):
    answer = f"class Five:\n    __repr__ = lambda self: '5'\ndef add(a, b): return {result}"
    assert grade(verifier, ADD, answer) == grade(verifier, task(tests=ADD.columns["tests"], setup="pass"), answer)


def test_200_correct_answers_from_threads_all_pass_though_their_queue_outlasts_the_limit():
    verifier = PythonVerifier(VerifierConfig(kind="python", timeout=0.2), SandboxConfig())
    with closing(verifier), ThreadPoolExecutor(200) as threads:
        assert list(threads.map(lambda _: grade(verifier, ADD, RIGHT).score, range(200))) == [1] * 200


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.skipif(not DATA.is_dir(), reason="the data sets are not in ../shared/data")
@pytest.mark.parametrize(("name", "count"), [("humaneval/HumanEval.jsonl.gz", 164), ("mbpp/mbpp.jsonl", 974)])
def test_every_published_reference_passes(verifier, name, count):
    async def grade_all():
        return await asyncio.gather(*(verifier(task, task.reference) for task in tasks))

    tasks = load_tasks(TasksConfig(path=str(DATA / name)))
    assert len(tasks) == count
    assert [verdict for verdict in asyncio.run(grade_all()) if verdict.score != 1] == []
