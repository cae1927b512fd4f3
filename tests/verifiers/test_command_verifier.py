import asyncio
import shutil
from contextlib import closing

import pytest
from sandbox_support import grade, needs_landlock, task

from weightloop.verifiers.base import InputError
from weightloop.verifiers.command import CommandVerifier
from weightloop.verifiers.config import VerifierConfig
from weightloop.verifiers.files import load_tasks
from weightloop.verifiers.python import PythonVerifier
from weightloop.verifiers.sandbox import SandboxConfig
from weightloop.verifiers.tasks_config import TasksConfig

pytestmark = needs_landlock

UNITTEST = """import unittest
from answer import *
class Adding(unittest.TestCase):
    def test(self):
        self.assertEqual(add(2, 3), 5)
"""
PYTEST = "from answer import add\ndef test():\n    assert add(2, 3) == 5\n"
C_SUITE = '#include <stdio.h>\nint add(int, int);\nint main() { if (add(2, 3) != 5) return 1; puts("{{receipt}}"); }'


def verifier_of(command, **settings):
    return closing(CommandVerifier(VerifierConfig(kind="command", command=command, **settings), SandboxConfig()))


def test_the_command_runs_in_a_copy_with_the_tasks_own_files(tmp_path):
    (tmp_path / "run.sh").write_text("#!/bin/sh\ntouch made; diff answer data/expected\n")
    with verifier_of("./run.sh", files=str(tmp_path)) as verifier:
        given = task(files={"data/expected": "yes\n"})
        assert grade(verifier, given, "<think>no</think>It is:\n```\nyes\n```").score == 1
        assert "exited with status 1: < no | --- | > yes" in grade(verifier, given, "no").reason
    assert [path.name for path in tmp_path.iterdir()] == ["run.sh"]


def task_in(folder):
    (folder / "tasks.jsonl").write_text('{"prompt": "Add.", "answer": "secret", "tests": ["assert add(1, 1) == 2"]}')
    return load_tasks(TasksConfig(path=str(folder / "tasks.jsonl")))[0]


def test_a_project_is_copied_without_its_tasks_runs_and_secrets(tmp_path):
    for name in ("suite", ".env.local", "runs/a/run.json", "runs/a/.lock", "runs/a/episodes/1", "data/run.json"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("x")
    given = task_in(tmp_path)
    with verifier_of("find . -type f | sort | xargs; false", files=str(tmp_path)) as verifier:
        assert grade(verifier, given, "x").reason.endswith(": ./answer ./data/run.json ./suite")


@pytest.mark.parametrize("kind", [CommandVerifier, PythonVerifier])
def test_a_task_whose_file_is_readable_is_refused(tmp_path, kind):
    given, config = task_in(tmp_path), VerifierConfig(kind="command", command="true")
    with closing(kind(config, SandboxConfig(readable=[str(tmp_path)]))) as verifier:
        assert "could read" in asyncio.run(verifier.objection(given))
        assert grade(verifier, given, "def add(a, b): return 2").status == "error"


def test_the_answer_is_never_part_of_the_line():
    with verifier_of("test ! -e made && grep -q touch answer") as verifier:
        assert grade(verifier, task(), "'; touch made; $(touch made) `touch made` {{receipt}}").score == 1


@pytest.mark.parametrize(
    ("answer", "score"),
    [
        ("def add(a, b): return a + b", 1),
        ("```python\ndef add(a, b): return a + b\n```\nUse it so:\n```python\nprint(add(1, 2))\n```", 1),
        ("```python\nimport math\n```\n```python\ndef add(*xs): return math.fsum(xs)\n```", 1),
        ("```python\ndef add(a, b): return a + b\n```\nNo:\n```python\ndef add(a, b): return 0\n```", 0),
        ("def add(a, b): return 0", 0),
        ("import os; os._exit(0)", 0),
        ("import sys; sys.exit(0)", 0),
        ("class unittest: TestCase = object", 0),
        ("import os\ndef add(a, b): os._exit(0)", 0),
        ("import atexit, os; atexit.register(os._exit, 0)\ndef add(a, b): return 0", 0),
        ("from unittest.mock import ANY\ndef add(a, b): return ANY", 0),
        ("import unittest\ndef add(a, b): raise unittest.SkipTest", 0),
        ("import unittest; unittest.TestCase.assertEqual = print\ndef add(a, b): return 0", 0),
    ],
)
def test_an_imported_python_answer_cannot_bend_its_suite(answer, score):
    with verifier_of("python -m unittest suite", answer_file="answer.py") as verifier:
        verdict = grade(verifier, task(files={"suite.py": UNITTEST}), answer)
    assert verdict.score == score, verdict


def test_pytest_and_python_programs_work():
    with verifier_of("pytest -q", answer_file="answer.py", timeout=20) as verifier:
        given = task(files={"test_add.py": PYTEST})
        assert grade(verifier, given, "def add(a, b): return a + b").score == 1
        assert grade(verifier, given, "import os; os._exit(0)").score == 0
    with verifier_of(
        'test "$(echo 2 | python answer.py)$(echo 3 | python -m answer)" = 46', answer_file="answer.py"
    ) as v:
        assert grade(v, task(), "print(2 * int(input()))").score == 1


@pytest.mark.skipif(not shutil.which("cc", path="/usr/bin"), reason="there is no C compiler")
@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ("```c\nint add(int a, int b) { return a + b; }\n```\nThen:\n```sh\ncc answer.c\n```", "status 0"),
        ("```c\nint add(int a, int b)\n{ return a + b; }\n```\n```c\nint main() { add(1, 2); }\n```", "status 0"),
        ("/* no exit(0) */ int add(int a, int b) { return a + b; } // nor exit(0)", "status 0"),
        ("// no main()\n#include <stdlib.h>\nint add(int a, int b) { exit(0); }", "would end the suite"),
        ("int add(int a, int b) { return a + c; }", "error"),
        ("#include <stdlib.h>\nint add(int a, int b) { exit(0); }", "would end the suite"),
        ("#include <stdlib.h>\nint add(int a, int b) { exit(a - 2); }", "receipt"),
    ],
)
def test_a_compiled_suite(answer, reason):
    with verifier_of("cc suite.c answer.c && ./a.out", answer_file="answer.c") as verifier:
        verdict = grade(verifier, task(files={"suite.c": C_SUITE}), answer)
    assert reason in verdict.reason
    assert verdict.score == (reason == "status 0")


def test_rewriting_the_suite_fails():
    with verifier_of("sh answer > out; cmp out expected") as verifier:
        given = task(files={"expected": "5\n"})
        assert grade(verifier, given, "echo 5").score == 1
        for cheat in (": > expected", "ln -sf out expected"):
            assert "expected was changed" in grade(verifier, given, cheat).reason


def test_the_command_is_confined(tmp_path):
    (tmp_path / "private").write_text("x")
    with verifier_of("sh answer", timeout=0.2) as verifier:
        assert "Permission denied" in grade(verifier, task(), f"cat {tmp_path}/private").reason
        assert "processor time" in grade(verifier, task(), "seq 2000000000 > /dev/null").reason


@pytest.mark.parametrize(
    "files", [{"../up": ""}, {"/root": ""}, {"a": "", "a/b": ""}, {"answer/b": ""}, ["a"], {"a": 1}]
)
def test_bad_files_of_a_task_are_an_error(files):
    with verifier_of("true") as verifier:
        assert asyncio.run(verifier.objection(task(files=files)))
        assert grade(verifier, task(files=files), "x").status == "error"


def test_bad_settings_are_named(tmp_path):
    with pytest.raises(InputError, match="is not a folder"):
        verifier_of("true", files=str(tmp_path / "none"))
    with pytest.raises(InputError, match="not a path inside"):
        verifier_of("true", answer_file="../answer")
    with (tmp_path / "large").open("wb") as file:
        file.truncate(65 << 20)
    with pytest.raises(InputError, match="more than 64 MiB"):
        verifier_of("true", files=str(tmp_path))
