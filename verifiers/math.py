"""The `math` verifier: an answer is right when its final value equals the reference."""

import re

from .config import VerifierConfig
from .math_numbers import THOUSANDS_COMMA, UNEQUAL, plain_number, same_count
from .math_question import asks_for, has_other_numbers, repeated_formulas
from .math_text import final_answers
from .task import Task, Verdict
from .text import NO_REFERENCE, UNFINISHED_THINKING, after_thinking, excerpt
from .text_match import words
from .workers import DeadlineError, WorkerError, WorkerPool

MAX_FINAL_ANSWER_LENGTH = 1000

# math-verify drops closing words as a unit.
_HEDGE_IN_WORDS = re.compile(r"\\(?:text\w*|mbox|mathrm)\{[^{}]*\b(?:or|not|maybe)\b[^{}]*\d")

# As formulas, 2024-01-05 would equal 2024-05-01, the range 10-15 would be -5, and a word would equal its anagrams.
_LABEL = re.compile(r"\d+(?:[-–]\d+)+|\d+(?:[/.]\d+){2,}|(?i:yes|(?!infinity)(?=.*[a-z]{4})[a-z ]+)")
_TEXT_COMMAND = re.compile(r"\\(?:text\w*|mbox|mathrm)")


class MathVerifier:
    def __init__(self, config: VerifierConfig) -> None:
        self._timeout = config.timeout
        self._workers = WorkerPool(f"{__package__}.math_worker")
        self._objections: dict[str, str | None] = {}

    async def __call__(self, task: Task, answer: str) -> Verdict:
        try:
            if objection := await self.objection(task):
                return Verdict(None, objection)
            final = after_thinking(answer)
            return UNFINISHED_THINKING if final is None else await self._grade(task, final_answers(final))
        except WorkerError as error:
            return Verdict(None, str(error))

    async def objection(self, task: Task) -> str | None:
        if not task.reference.strip():
            return NO_REFERENCE
        gold = _gold(task)
        if plain_number(gold) or _LABEL.fullmatch(gold):
            return None
        if gold not in self._objections:
            try:
                readable = bool(gold) and not await self._workers.call(gold, None, seconds=self._timeout)
            except DeadlineError:
                readable = False
            objection = f"the reference “{excerpt(task.reference)}” is not a number or a LaTeX expression"
            self._objections[gold] = None if readable else objection
        return self._objections[gold]

    async def model_answer(self, task: Task) -> str | None:
        return None if await self.objection(task) else f"\\boxed{{{_gold(task)}}}"

    def close(self) -> None:
        self._workers.close()

    async def _grade(self, task: Task, answers: list[str]) -> Verdict:
        if not answers:
            return Verdict(0.0, "no final answer was found")
        gold, question, listed = _gold(task), _question(task), ", ".join(answers)
        shown = f"“{excerpt(listed)}”"
        if len(listed) > max(MAX_FINAL_ANSWER_LENGTH, 2 * len(gold)):
            return Verdict(0.0, f"the final answer {shown} is too long")
        try:
            fault = await self._first_fault(question, gold, answers)
            # Several answers are right together where the reference is their list, such as an equation's roots.
            if fault and len(answers) > 1 and not plain_number(gold):
                fault = await self._fault(question, gold, listed)
        except DeadlineError as error:
            return Verdict(0.0, f"evaluating {shown} was stopped: {error}")
        if not fault:
            return Verdict(1.0, f"the final answer {shown} equals the reference")
        if len(answers) > 1:
            return Verdict(0.0, f"several final answers are given: {shown}")
        return Verdict(0.0, f"the final answer {shown} {fault}")

    async def _first_fault(self, question: str, gold: str, answers: list[str]) -> str | None:
        for answer in answers:
            if fault := await self._fault(question, gold, answer):
                return fault
        return None

    async def _fault(self, question: str, gold: str, answer: str) -> str | None:
        if gold == answer:
            return None
        if _LABEL.fullmatch(gold):
            return None if words(_TEXT_COMMAND.sub("", answer)) == words(gold) else UNEQUAL
        if _HEDGE_IN_WORDS.search(answer):
            return "offers another value as well"
        expected, given = plain_number(gold), plain_number(answer)
        if expected and given:
            fault = None if same_count(question, gold, answer) else expected.fault(given)
        else:
            answer = THOUSANDS_COMMA.sub("", answer) if expected else answer  # or `n = 1,200` is read as a list
            is_asked = "=" in answer and asks_for(question, answer)
            fault = await self._workers.call(gold, answer, is_asked, seconds=self._timeout)
        # A number may be the question's own, as in "which is larger", unless the task is to rewrite it.
        if fault or (given and (given.value.denominator == 1 or has_other_numbers(question, answer))):
            return fault
        for formula in repeated_formulas(question, gold, answer):
            if await self._workers.call(gold, formula, seconds=self._timeout) != UNEQUAL:
                return "only restates the question"
        return None


def _question(task: Task) -> str:
    return next((str(message["content"]) for message in reversed(task.messages) if message["role"] == "user"), "")


def _gold(task: Task) -> str:
    """The reference's value. It may be a whole solution that ends in a box."""
    reference = task.reference.strip()
    if "\\boxed" in reference:
        return ", ".join(final_answers(reference))
    return reference.strip("$") if reference.endswith("$") else reference
