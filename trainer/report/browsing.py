"""Finding a run's training episodes and held-out transcripts."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from ...verifiers.base import InputError
from ..lineage.checkpoints import Checkpoint, checkpoint_in, labelled
from ..lineage.folder import START, RunFolder
from ..lineage.records import Manifest
from ..tracking.episodes import StoredEpisode, read_episodes
from .scores import ScoredTask, changed, read_scores

Split = Literal["train", "gate", "test"]
Status = Literal["passed", "failed", "error", "fixed", "broken"]


def find_episodes(
    run: str | Path,
    *,
    split: Split = "train",
    number: int | None = None,
    checkpoint: str | None = None,
    stage: int | None = None,
    step: int | None = None,
    status: Status | None = None,
    task: str = "",
    source: str | None = None,
    text: str = "",
) -> Iterator[StoredEpisode]:
    """Those that meet every filter, oldest first. `task` is the start of an id, and `text` is found in any case.

    `number` is that of one of the lineage's runs.
    """
    folder = RunFolder(run)
    runs = folder.manifest().runs if number is None else [folder.run(number)]
    if split == "train":
        if checkpoint is not None or status in ("fixed", "broken"):
            raise InputError("--checkpoint, and --status fixed or broken, need --split test or --split gate.")
        stages = {index + 1 for index in runs[0].stages}
        episodes = (each for each in read_episodes(folder.path, stage) if number is None or each.stage in stages)
    elif stage is not None or step is not None:
        raise InputError(f"--stage and --step are for training episodes. On the {split} split, use --checkpoint.")
    else:
        episodes = _held_out(folder, runs, split, checkpoint, status)
    return (
        episode
        for episode in episodes
        if step in (None, episode.step)
        and status in (None, "fixed", "broken", episode.status)
        and source in (None, episode.source)
        and episode.task.startswith(task)
        and (not text or any(text.casefold() in part.casefold() for part in _texts(episode)))
    )


def _held_out(
    folder: RunFolder, runs: Sequence[Manifest], split: Split, label: str | None, status: Status | None
) -> Iterator[StoredEpisode]:
    run, checkpoint, results = _scored(folder, runs, split, label)
    if status in ("fixed", "broken"):
        start = checkpoint_in(folder, folder.baseline(run))
        both = read_scores(folder, run.number, split, [start.version, checkpoint.version])
        if both is None:
            raise InputError(f"The start has no {split} results at the same precision as {checkpoint.name}.")
        results = [new for _, new in changed(both[0], both[1], status)]
    for result in results:
        yield StoredEpisode(
            **dict(result.transcript),
            split=split,
            checkpoint=checkpoint.name,
            task=result.task,
            source=result.source,
            attempts=len(result.scores),
            tokens=result.tokens,
            score=result.scores[0],
        )


def _scored(
    folder: RunFolder, runs: Sequence[Manifest], split: Split, label: str | None
) -> tuple[Manifest, Checkpoint, list[ScoredTask]]:
    """By default, the newest checkpoint that was scored on the split. A named one has its own run's results."""
    # A checkpoint is scored by its own run, and then by those that begin from it.
    for run in runs if label is not None else reversed(runs):
        own = (record.name for record in reversed(folder.records(run.number)))
        for name in [label] if label is not None else [*own, run.baseline or START]:
            checkpoint = labelled(folder, name)
            if found := read_scores(folder, run.number, split, [checkpoint.version]):
                return run, checkpoint, found[0]
    when = "The start and the latest are scored on it when the run ends." if split == "test" else "See weightloop log."
    raise InputError(f"{folder.path} has no results on the {split} split{f' for {label}' if label else ''}. {when}")


def _texts(episode: StoredEpisode) -> Iterator[str]:
    yield from (episode.question, episode.reason)
    for turn in episode.turns:
        yield from (turn.text, *turn.observations)
