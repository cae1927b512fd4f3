"""A policy's results on held-out tasks."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from pydantic import BaseModel

from ..rollouts.episode import Episode
from ..rollouts.model.adapter import Adapter
from ..verifiers.task import Task
from .actor import Actor
from .gate.statistics import mean_interval, paired_gain, pass_at_k
from .results import Accuracy, HeldOutResult, Transcript, Turn


class TaskResult(BaseModel):
    task: str
    group: str
    source: str = ""
    scores: list[float | None]
    tokens: float
    turns: float
    transcript: Transcript
    """Of the first attempt."""

    @property
    def score(self) -> float | None:
        judged = [score for score in self.scores if score is not None]
        return fmean(judged) if len(judged) == len(self.scores) else None


class Evaluation(BaseModel):
    results: list[TaskResult]

    def scores(self) -> dict[str, dict[str, float | None]]:
        groups: dict[str, dict[str, float | None]] = defaultdict(dict)
        for result in self.results:
            groups[result.group][result.task] = result.score
        return groups

    def by_source(self) -> dict[str, "Evaluation"]:
        """Empty for a lone file."""
        names = sorted({result.source for result in self.results} - {""})
        return {name: Evaluation(results=[r for r in self.results if r.source == name]) for name in names}

    def accuracy(self) -> Accuracy:
        sources = {name: part._overall() for name, part in self.by_source().items()}
        return self._overall().model_copy(update={"sources": sources})

    def _overall(self) -> Accuracy:
        scores = self.scores()
        samples = len(self.results[0].scores)
        mean, low, high = mean_interval(scores)
        return Accuracy(
            tasks=len(self.results),
            groups=len(scores),
            pass_rate=mean,
            interval=(low, high),
            pass_at_k={k: self._pass_at(k) for k in sorted({samples, *(2**n for n in range(samples.bit_length()))})},
            tokens=fmean(result.tokens for result in self.results),
            turns=fmean(result.turns for result in self.results),
            errors=sum(result.scores.count(None) for result in self.results),
        )

    def _pass_at(self, k: int) -> float:
        groups: dict[str, list[float]] = defaultdict(list)
        for result in self.results:
            groups[result.group].append(pass_at_k(len(result.scores), result.scores.count(1.0), k))
        return fmean(map(fmean, groups.values()))


def held_out_result(before: Evaluation, after: Evaluation) -> HeldOutResult:
    return HeldOutResult.of(paired_gain(after.scores(), before.scores()))


def results_by_source(before: Evaluation, after: Evaluation) -> dict[str, HeldOutResult]:
    later = after.by_source()
    return {name: held_out_result(earlier, later[name]) for name, earlier in before.by_source().items()}


def transcript_of(episode: Episode) -> Transcript:
    return Transcript(
        question=str(episode.task.messages[-1]["content"]),
        turns=[Turn(text=step.text, observations=step.observations) for step in episode.steps],
        status=episode.verdict.status,
        reason=episode.verdict.reason,
    )


async def attempt_held_out(
    actor: Actor, tasks: Sequence[Task], adapter: Adapter | None, samples: int, seed: int, label: str
) -> list[Episode]:
    """One sample a task is greedy; more are drawn at temperature 1, with the same seeds for every policy."""
    return await actor.attempt(tasks, adapter, samples, float(samples > 1), seed, label=label)


def evaluation_of(episodes: Sequence[Episode], samples: int) -> Evaluation:
    return Evaluation(
        results=[
            TaskResult(
                task=group[0].task.id,
                group=group[0].task.group,
                source=group[0].task.source,
                scores=[episode.verdict.score for episode in group],
                tokens=fmean(episode.generated_tokens for episode in group),
                turns=fmean(len(episode.steps) for episode in group),
                transcript=transcript_of(group[0]),
            )
            for group in (episodes[start : start + samples] for start in range(0, len(episodes), samples))
        ]
    )
