"""The `python` verifier: an answer is right when its code passes all of the task's tests and cases."""

from dataclasses import dataclass
from itertools import dropwhile, zip_longest
from typing import Any

from ..base import InputError
from ..config import VerifierConfig
from ..sandbox import Sandbox, SandboxConfig, SandboxError
from ..sandbox.exposure import require_hidden
from ..sandbox.suite import Suite, plan_suite
from ..task import Task, Verdict
from ..text import UNFINISHED_THINKING, after_thinking, excerpt
from .code import MAX_ANSWER_LENGTH, extract_code


@dataclass(frozen=True)
class _Checks:
    suite: Suite | None
    cases: list[tuple[str, str]]


class PythonVerifier:
    def __init__(self, config: VerifierConfig, sandbox: SandboxConfig) -> None:
        self._timeout = config.timeout
        self._sandbox, self._sandbox_config = Sandbox(sandbox), sandbox
        self._checks: dict[str, _Checks] = {}
        self._sandbox.require()

    async def __call__(self, task: Task, answer: str) -> Verdict:
        try:
            return await self._grade(task, self._checks_of(task), answer)
        except (InputError, SandboxError) as error:
            return Verdict(None, str(error))

    async def objection(self, task: Task) -> str | None:
        try:
            self._checks_of(task)
        except InputError as error:
            return str(error)
        return None

    def close(self) -> None:
        self._sandbox.close()

    def _checks_of(self, task: Task) -> _Checks:
        require_hidden(task, self._sandbox_config)
        if "cases" in task.columns:
            return _read_checks(task)
        key = repr((task.reference, [task.columns.get(name) for name in ("tests", "setup", "entry_point", "starter")]))
        if key not in self._checks:
            self._checks[key] = _read_checks(task)
        return self._checks[key]

    async def _grade(self, task: Task, checks: _Checks, answer: str) -> Verdict:
        if (final := after_thinking(answer)) is None:
            return UNFINISHED_THINKING
        if not final:
            return Verdict(0.0, "the answer is blank")
        if len(final) > MAX_ANSWER_LENGTH:
            return Verdict(0.0, f"the answer is longer than {MAX_ANSWER_LENGTH:,} characters")
        # With its indentation, which a body alone needs.
        text = answer.rpartition("</think>")[2]
        code = extract_code(text, checks.suite.wanted if checks.suite else (), _text(task, "starter"))
        if checks.suite and not (outcome := await self._sandbox.run_tests(code, checks.suite, self._timeout)).passed:
            return Verdict(0.0, outcome.reason)
        for number, (given, expected) in enumerate(checks.cases, 1):
            if fault := await self._fault_in_case(code, given, expected):
                return Verdict(0.0, f"case {number}, with the input “{excerpt(given)}”, {fault}")
        return Verdict(1.0, "all the tests passed")

    async def _fault_in_case(self, code: str, given: str, expected: str) -> str | None:
        run = await self._sandbox.run_python(code, given, self._timeout)
        if not run.ok:
            last = run.stderr.strip().rpartition("\n")[2]
            return f"{run.ending}: {excerpt(last, 200)}" if last and not run.stopped else run.ending
        return _output_difference(_lines(run.stdout), _lines(expected))


def _lines(output: str) -> list[str]:
    return list(dropwhile(lambda line: not line, map(str.rstrip, output.rstrip().split("\n"))))


def _output_difference(output: list[str], expected: list[str]) -> str | None:
    pairs = list(enumerate(zip_longest(output, expected, fillvalue=""), 1))
    for number, (printed, wanted) in pairs:
        if printed.split() != wanted.split():
            return f"printed “{excerpt(printed)}” on line {number}, where “{excerpt(wanted)}” is expected"
    # In a drawing or a table, the spaces are the answer.
    is_laid_out = any("  " in line for line in expected) or any(line[:1] == " " for line in (*output, *expected))
    if len(expected) > 1 and is_laid_out:
        return next((f"spaced line {number} differently" for number, (one, other) in pairs if one != other), None)
    return None


def _read_checks(task: Task) -> _Checks:
    tests, cases = task.columns.get("tests") or [], _cases(task.columns.get("cases") or [])
    if not isinstance(tests, str | list | tuple) or not all(isinstance(test, str) for test in tests):
        raise InputError("`tests` must be a list of Python statements")
    if not tests and not cases:
        raise InputError("there are no tests; give the task `tests` or `cases`")
    if not tests:
        if not any(expected.strip() for _, expected in cases):
            raise InputError("the cases cannot fail: they expect no output")
        return _Checks(None, cases)
    context = {name: _text(task, name) for name in ("setup", "entry_point", "starter")}
    return _Checks(plan_suite(tests, reference=task.reference, **context), cases)


def _cases(cases: Any) -> list[tuple[str, str]]:
    try:
        pairs = [(case["input"], case["output"]) for case in cases]
    except (TypeError, KeyError):
        pairs = [(None, None)]
    if not all(isinstance(part, str | int | float) for pair in pairs for part in pair):
        raise InputError("`cases` must be a list of objects whose `input` and `output` are text")
    return [(str(given), str(expected)) for given, expected in pairs]


def _text(task: Task, column: str) -> str:
    value = task.columns.get(column) or ""
    return "\n".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
