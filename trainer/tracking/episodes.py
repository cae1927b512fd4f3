"""A sample of a run's training episodes: a file a stage, and in it a line for each group of attempts at a task."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import Any, Literal

from pydantic import Field, ValidationError

from ...rollouts.episode import Episode
from ...verifiers.base import InputError
from ..config import Config
from ..credit.budgets import budgets_of, charges, duals_in
from ..credit.rewards import step_scores
from ..results import Transcript, Turn
from .metrics import read_rows
from .text import clipped

FORMAT_VERSION = 1
RUN_BYTES = 64_000_000
GROUPS_A_STEP = 8
_FOLDER = "episodes"
_CHARACTERS = 16_000
_HEAD_START = 0.1


class StoredEpisode(Transcript):
    """`score + step_reward + shaping - token_charge` is its reward, before the shaping is bounded within its group."""

    split: Literal["train", "gate", "test"] = "train"
    stage: int | None = None
    step: int | None = None
    checkpoint: str | None = None
    """That attempted a held-out task."""
    task: str
    source: str = ""
    attempt: int = 1
    attempts: int = 1
    tokens: float
    ending: str | None = None
    score: float | None
    step_scores: list[float] | None = None
    step_reward: float | None = None
    token_charge: float | None = None
    """For all budgets. With `step_reward`, None outside GRPO and without a score."""
    shaping: float | None = None
    rewards: dict[str, float | None] = Field(default_factory=dict)


class EpisodeFile:
    """Opening it forgets a half-written line, and the steps after `rows`, which a resumed run will take again."""

    def __init__(self, run: Path, config: Config, stage_index: int, rows: int) -> None:
        self._config = config
        self._path = run / _FOLDER / f"{stage_index + 1:02}.jsonl"
        self._most = RUN_BYTES // len(config.schedule)
        self._path.parent.mkdir(exist_ok=True)
        self._size = 0
        with (
            self._path.open("a+b") as file,
            suppress(ValueError, KeyError, TypeError),
        ):  # Damage must not stop training.
            file.seek(0)
            for line in file:
                if not line.endswith(b"\n") or json.loads(line)["step"] > rows:
                    break
                self._size += len(line)
        os.truncate(self._path, self._size)

    def append(self, row: Mapping[str, Any], episodes: Sequence[Episode]) -> None:
        """`row` is the step's metrics. Room is released as the stage goes on, so that a long one is sampled evenly."""
        groups: dict[str, list[Episode]] = defaultdict(list)
        for episode in episodes:
            groups[episode.task.id].append(episode)
        room = self._most * (_HEAD_START + (1 - _HEAD_START) * row["progress"])
        for group in Random(row["step"]).sample(list(groups.values()), min(len(groups), GROUPS_A_STEP)):
            # Room is tested before a group's size is known, or short groups would be kept more often than long ones.
            if self._size >= room:
                return
            paid = charges(group, budgets_of(self._config.grpo, duals_in(row)))
            stored = [self._stored(row, each, paid[index], index + 1, len(group)) for index, each in enumerate(group)]
            values = [episode.model_dump(exclude_defaults=True) for episode in stored]
            line = json.dumps({"format": FORMAT_VERSION, "step": row["step"], "episodes": values}).encode() + b"\n"
            if self._size + len(line) <= self._most:
                with self._path.open("ab") as file:
                    self._size += file.write(line)

    def _stored(
        self, row: Mapping[str, Any], episode: Episode, charge: float, attempt: int, attempts: int
    ) -> StoredEpisode:
        grpo, scores = self._config.grpo, step_scores(episode)
        is_shaped = row["kind"] == "grpo" and episode.verdict.score is not None
        return StoredEpisode(
            question=_clip(str(episode.task.messages[-1]["content"])),
            turns=[
                Turn(text=_clip(step.text), observations=list(map(_clip, step.observations))) for step in episode.steps
            ],
            status=episode.verdict.status,
            reason=_clip(episode.verdict.reason),
            stage=row["stage"],
            step=row["step"],
            task=episode.task.id,
            source=episode.task.source,
            attempt=attempt,
            attempts=attempts,
            tokens=episode.generated_tokens,
            ending=episode.ending,
            score=episode.verdict.score,
            step_scores=scores,
            step_reward=grpo.step_reward * sum(scores) if is_shaped else None,
            token_charge=charge if is_shaped else None,
            shaping=episode.shaping,
            rewards=episode.rewards,
        )


def read_episodes(run: Path, stage: int | None = None) -> Iterator[StoredEpisode]:
    """Oldest first. It is safe while the run writes."""
    files = {int(path.stem): path for path in (run / _FOLDER).glob("*.jsonl") if path.stem.isdecimal()}
    for path in (files[number] for number in sorted(files) if stage in (None, number)):
        for number, row in enumerate(read_rows(path), 1):
            if row.get("format") != FORMAT_VERSION:
                raise InputError(f"{path} has format {row.get('format')}, which needs a newer weightloop.")
            try:
                yield from map(StoredEpisode.model_validate, row["episodes"])
            except (KeyError, TypeError, ValidationError) as error:
                raise InputError(f"Line {number} of {path} is damaged. Delete that line to read the rest.") from error


def _clip(text: str) -> str:
    return clipped(text, _CHARACTERS)
