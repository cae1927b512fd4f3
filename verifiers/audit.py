"""Tries a job's grading on answers that must pass and answers that must not, before a policy does."""

import asyncio
import heapq
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from pydantic import BaseModel

from .config import VerifierConfig
from .grader import Grader
from .probes import NON_ANSWER, empty_answers, right_answers
from .task import Task, Verdict
from .text import excerpt

_WAVE = 8
_MAX_JUDGED = 16
"""A judge's calls are slow, and may be paid for."""
_UNSTEADY = 0.1
"""Two scores of one answer may differ by this much."""
_ENOUGH = 4


class Count(BaseModel):
    tried: int
    passed: int


class Audit(BaseModel):
    """Of one verifier, with the reward functions, on a sample of the tasks that it grades in one source."""

    name: str
    tasks: int
    sampled: int
    references: Count
    blank: Count
    constant: Count
    shuffled: Count
    """Another task's right answer. It may honestly be this one's too."""
    repeats: Count
    """Passed means that the second score was the first."""
    base_rate: float | None
    """The share of tasks that have the commonest reference."""
    flawed: list[str]
    """Where each task is that training will leave out, and why."""
    notes: list[str]
    refusal: str | None

    def describe(self) -> str:
        counts = {"references": self.references, "blanks": self.blank, "constants": self.constant}
        counts |= {"shuffled answers": self.shuffled}
        passed = ", ".join(f"{count.passed} of {count.tried} {name}" for name, count in counts.items() if count.tried)
        repeats = f"{self.repeats.passed} of {self.repeats.tried} scores repeat"
        found = f"Audit of {self.name} on {self.sampled:,} of {self.tasks:,} tasks: {passed} pass; {repeats}."
        return " ".join([found, *self.notes] if self.sampled else self.notes)


@dataclass
class _Trial:
    task: Task
    empty: dict[str, Verdict]
    right: dict[str, Verdict] = field(default_factory=dict)
    """The forms that were tried, up to the first that passed."""
    is_exact: bool = False
    """Whether its reference is sure to be a whole answer, so that failing it is a fault."""

    @property
    def answer(self) -> str | None:
        return next((text for text, verdict in self.right.items() if verdict.status == "passed"), None)

    @property
    def said(self) -> list[Verdict]:
        """Blanks aside, which are failed without asking a judge."""
        return [verdict for text, verdict in (self.empty | self.right).items() if text]

    @property
    def error(self) -> str | None:
        return next((f"{self.task.origin}: {verdict.reason}" for verdict in self.said if verdict.score is None), None)

    @property
    def flaw(self) -> str | None:
        for text, verdict in self.empty.items():
            if verdict.status == "passed" and text.casefold() != self.task.reference.casefold():
                return f"the constant “{excerpt(text)}” passes" if text else "a blank answer passes"
        verdicts = list(self.right.values())
        if self.is_exact and verdicts and all(verdict.status == "failed" for verdict in verdicts):
            return f"its own reference fails: {verdicts[0].reason}"
        return None


async def flaw_of(grader: Grader, task: Task) -> str | None:
    """Why the task's scores cannot be trusted to teach, or None."""
    return (await _try(grader, task, thorough=False)).flaw


async def audit(grader: Grader, tasks: Sequence[Task], most: int, seconds: float) -> list[Audit]:
    """Of each source and verifier, on up to `most` tasks. Past the first few, it stops once `seconds` have gone."""
    routes: dict[tuple[str, int], list[Task]] = defaultdict(list)
    for task in tasks:
        routes[task.source, id(grader.route(task))].append(task)
    return [await _audit_route(grader, routed, most, seconds / len(routes)) for routed in routes.values()]


async def _verdicts(grader: Grader, task: Task, texts: Sequence[str]) -> list[Verdict]:
    return [grade.verdict for grade in await grader.grade_texts(task, texts)]


async def _try(grader: Grader, task: Task, thorough: bool) -> _Trial:
    config, verifier = grader.route(task), grader.verifier_of(task)
    texts = empty_answers(task, config)
    trial = _Trial(task, dict(zip(texts, await _verdicts(grader, task, texts), strict=True)))
    kind = config.kind if config else None
    trial.is_exact = kind not in (None, "judge") and not grader.has_outcome_function
    if kind == "judge" and trial.empty[NON_ANSWER].score is None:
        return trial  # Each further call to a judge that is down would wait through its retries.
    if thorough or trial.is_exact:
        async for text in right_answers(task, verifier):
            if text not in trial.right:
                (trial.right[text],) = await _verdicts(grader, task, [text])
            if trial.answer is not None:
                break
    return trial


async def _audit_route(grader: Grader, tasks: list[Task], most: int, seconds: float) -> Audit:
    config, deadline = grader.route(tasks[0]), time.monotonic() + seconds
    most = min(most, _MAX_JUDGED) if config and config.kind == "judge" else most
    needs_episodes = config is None and grader.has_environment
    sample = [] if needs_episodes else heapq.nsmallest(most, tasks, key=lambda task: task.id)  # Ids are hashes.
    trials: list[_Trial] = []
    shuffled: list[Verdict] = []
    repeats: list[bool] = []
    for start in range(0, len(sample), _WAVE):
        wave = await asyncio.gather(*(_try(grader, task, thorough=True) for task in sample[start : start + _WAVE]))
        trials += wave
        if _only_errors(trials):
            break
        for more, same in await asyncio.gather(*(_cross(grader, trial, trials) for trial in wave)):
            shuffled += more
            repeats += same
        if time.monotonic() > deadline:
            break
    with_reference = [trial for trial in trials if trial.right]
    commonest = Counter(task.reference for task in tasks if task.reference).most_common(1)
    names = [*([f"the {config.kind} verifier"] if config else []), *(f"`{each.name}`" for each in grader.functions)]
    found = Audit(
        name=" with ".join(names) + (f" for {tasks[0].source}" if tasks[0].source else ""),
        tasks=len(tasks),
        sampled=len(trials),
        references=Count(tried=len(with_reference), passed=sum(trial.answer is not None for trial in with_reference)),
        blank=_count([trial.empty[""] for trial in trials]),
        constant=_count([verdict for trial in trials for text, verdict in trial.empty.items() if text]),
        shuffled=_count(shuffled),
        repeats=Count(tried=len(repeats), passed=sum(repeats)),
        base_rate=commonest[0][1] / len(tasks) if commonest else None,
        flawed=[f"{trial.task.origin}: {trial.flaw}" for trial in trials if trial.flaw],
        notes=["Rewards that read an environment need episodes, so they are not audited."] if needs_episodes else [],
        refusal=None,
    )
    if trials:
        found.notes = _notes(found, trials, commonest[0][0] if commonest else "")
        found.refusal = _refusal(found, trials, shuffled, config)
    return found


async def _cross(grader: Grader, trial: _Trial, trials: list[_Trial]) -> tuple[list[Verdict], list[bool]]:
    """The verdict on the answer of the nearest task before it that has another, and whether two scores repeat."""
    place = next(index for index, other in enumerate(trials) if other is trial)
    others = (trials[place - back] for back in range(1, len(trials)))
    foreign = next((other.answer for other in others if _differ(trial, other)), None)
    before = {NON_ANSWER: trial.empty[NON_ANSWER]} | dict(list(trial.right.items())[-1:])
    now = await _verdicts(grader, trial.task, [*before, *([foreign] if foreign else [])])
    scores = [(first.score, second.score) for first, second in zip(before.values(), now, strict=False)]
    return now[len(before) :], [abs(a - b) <= _UNSTEADY + 1e-9 for a, b in scores if a is not None and b is not None]


def _differ(trial: _Trial, other: _Trial) -> bool:
    own, theirs = trial.task.reference.casefold(), other.task.reference.casefold()
    return bool(own and theirs) and own != theirs and other.answer not in (None, trial.answer)


def _count(verdicts: Sequence[Verdict]) -> Count:
    return Count(tried=len(verdicts), passed=sum(verdict.status == "passed" for verdict in verdicts))


def _said(trials: Sequence[_Trial]) -> list[Verdict]:
    return [verdict for trial in trials for verdict in trial.said]


def _only_errors(trials: Sequence[_Trial]) -> bool:
    return all(verdict.score is None for verdict in _said(trials))


def _notes(found: Audit, trials: Sequence[_Trial], commonest: str) -> list[str]:
    notes = []
    if found.base_rate and found.base_rate >= 0.1 and found.base_rate * found.tasks > 1:
        notes.append(f"Always answering “{excerpt(commonest)}” would be right on {found.base_rate:.0%} of the tasks.")
    if not trials[0].is_exact and 2 * found.references.passed < found.references.tried:
        notes.append("Most references do not pass: make sure that this is only because answers have another form.")
    if errors := [verdict for verdict in _said(trials) if verdict.score is None]:
        notes.append(f"{len(errors)} of {len(_said(trials))} answers could not be graded: {errors[0].reason}.")
    if found.flawed:
        notes.append(f"Training leaves out tasks whose reference fails or that a constant passes: {len(found.flawed)}.")
    return notes


def _refusal(
    found: Audit, trials: Sequence[_Trial], shuffled: Sequence[Verdict], config: VerifierConfig | None
) -> str | None:
    kind = config.kind if config else None
    scores = {verdict.score for verdict in (*_said(trials), *shuffled)} - {None}
    if kind == "judge" and len(scores) == 1:
        return "the judge gives right and wrong answers the same score. Use a stronger model or a sharper rubric"
    # Errors are left out of training, so a grader that errs on every wrong answer, or every right one, teaches nothing.
    errors = [trial.error for trial in trials if trial.error]
    if 2 * len(errors) > len(trials):
        return f"it could not grade an answer to {len(errors)} of {len(trials)} tasks. At {errors[0]}"
    if 2 * len(found.flawed) > len(trials):
        return f"it is wrong on {len(found.flawed)} of {len(trials)} tasks, such as {found.flawed[0]}"
    # Different queries often give one result, such as where each asks yes or no.
    if kind != "sql" and found.shuffled.tried >= _ENOUGH and found.shuffled.passed > 0.75 * found.shuffled.tried:
        return (
            f"it passes {found.shuffled.passed} of {found.shuffled.tried} answers that belong to other tasks. "
            "A reward for form alone needs `role: shaping`, beside one that says what is right"
        )
    if found.repeats.passed < 0.75 * found.repeats.tried:
        return f"only {found.repeats.passed} of {found.repeats.tried} answers got the same score twice"
    return None
