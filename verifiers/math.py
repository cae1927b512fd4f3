"""The `math` verifier: an answer is right when its final value equals the reference."""

from .config import VerifierConfig
from .math_numbers import plain_number
from .math_text import final_answers
from .task import Task, Verdict
from .text import UNFINISHED_THINKING, after_thinking, excerpt
from .workers import DeadlineError, WorkerError, WorkerPool

MAX_FINAL_ANSWER_LENGTH = 1000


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
            return UNFINISHED_THINKING if final is None else await self._grade(_gold(task), final_answers(final))
        except WorkerError as error:
            return Verdict(None, str(error))

    async def objection(self, task: Task) -> str | None:
        gold = _gold(task)
        if plain_number(gold):
            return None
        if gold not in self._objections:
            try:
                readable = bool(gold) and await self._workers.call(gold, None, seconds=self._timeout)
            except DeadlineError:
                readable = False
            objection = f"the reference “{excerpt(task.reference)}” is not a number or a LaTeX expression"
            self._objections[gold] = None if readable else objection
        return self._objections[gold]

    def close(self) -> None:
        self._workers.close()

    async def _grade(self, gold: str, answers: list[str]) -> Verdict:
        if not answers:
            return Verdict(0.0, "no final answer was found")
        listed = ", ".join(answers)
        shown = f"“{excerpt(listed)}”"
        if len(listed) > max(MAX_FINAL_ANSWER_LENGTH, 2 * len(gold)):
            return Verdict(0.0, f"the final answer {shown} is too long")
        try:
            if await self._all_equal(gold, answers) or await self._equal_as_list(gold, answers):
                return Verdict(1.0, f"the final answer {shown} equals the reference")
        except DeadlineError as error:
            return Verdict(0.0, f"evaluating {shown} was stopped: {error}")
        if len(answers) > 1:
            return Verdict(0.0, f"several final answers are given: {shown}")
        return Verdict(0.0, f"the final answer {shown} does not equal the reference")

    async def _all_equal(self, gold: str, answers: list[str]) -> bool:
        for answer in answers:
            if not await self._equal(gold, answer):
                return False
        return True

    async def _equal_as_list(self, gold: str, answers: list[str]) -> bool:
        """Several answers are right together where the reference is their list, such as an equation's roots."""
        return len(answers) > 1 and not plain_number(gold) and await self._equal(gold, ", ".join(answers))

    async def _equal(self, gold: str, answer: str) -> bool:
        expected, given = plain_number(gold), plain_number(answer)
        if expected and given:
            return expected.matches(given)
        return gold == answer or await self._workers.call(gold, answer, seconds=self._timeout)


def _gold(task: Task) -> str:
    """The reference's value. It may be a whole solution that ends in a box."""
    reference = task.reference.strip()
    if "\\boxed" in reference:
        return ", ".join(final_answers(reference))
    return reference.strip("$") if reference.endswith("$") else reference
