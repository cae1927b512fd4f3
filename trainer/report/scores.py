"""The scores and transcripts that a run keeps of its held-out splits."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Literal

from pydantic import BaseModel, Field

from ..lineage.folder import RunFolder, read_model
from ..results import Transcript

Change = Literal["fixed", "broken"]


class ScoredTask(BaseModel):
    task: str
    group: str
    source: str = ""
    scores: list[float | None] = Field(min_length=1)
    tokens: float
    transcript: Transcript
    """Of the first attempt."""


class _Scored(BaseModel):
    results: list[ScoredTask] = Field(min_length=1)


def read_scores(
    folder: RunFolder, run: int, split: str, versions: Sequence[str | None]
) -> list[list[ScoredTask]] | None:
    """Each adapter version's results (None is the base model), or None unless all were scored at one precision."""
    names = [f"{split}-{version or 'base'}.json" for version in versions]
    caches = [path.parent for path in folder.cache_of(run).glob(f"*/{names[-1]}")]
    whole = [cache for cache in caches if all((cache / name).is_file() for name in names)]
    if not whole:
        return None
    newest = max(whole, key=lambda cache: (cache / names[-1]).stat().st_mtime)
    return [read_model(newest / name, _Scored).results for name in names]


def scored_tasks(folder: RunFolder, run: int, split: str) -> dict[str, str]:
    """The group of each task that the run scored any policy on."""
    path = next(folder.cache_of(run).glob(f"*/{split}-*.json"), None)
    return {result.task: result.group for result in read_model(path, _Scored).results} if path else {}


def by_group(results: Iterable[ScoredTask]) -> dict[str, dict[str, float | None]]:
    """A task with an attempt that could not be graded has no score."""
    groups: dict[str, dict[str, float | None]] = defaultdict(dict)
    for result in results:
        judged = [score for score in result.scores if score is not None]
        groups[result.group][result.task] = fmean(judged) if len(judged) == len(result.scores) else None
    return groups


def changed(
    before: Sequence[ScoredTask], after: Sequence[ScoredTask], change: Change
) -> list[tuple[ScoredTask, ScoredTask]]:
    """By the first attempt, which is the one with a transcript. An error of ours neither fixes nor breaks."""
    earlier = {result.task: result for result in before}
    wanted = ("failed", "passed") if change == "fixed" else ("passed", "failed")
    pairs = ((earlier[new.task], new) for new in after if new.task in earlier)
    return [(old, new) for old, new in pairs if (old.transcript.status, new.transcript.status) == wanted]
