"""Signs in a GRPO stage's metrics that the policy is learning something other than its tasks."""

import shlex
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from math import sqrt
from pathlib import Path
from statistics import fmean, variance
from typing import Any, NamedTuple

from ..results import Alarm
from .episodes import read_episodes

# A stage's first steps are compared with its latest, so many of each.
_WINDOW = 6
_MASTERED = 0.8
_LEAST_RISE, _STANDARD_ERRORS, _NO_GAIN = 0.05, 4, 0.02
_COLLAPSED_SHARE, _COLLAPSED_NATS = 0.2, 0.1


class _Reading(NamedTuple):
    score: float
    shaping: float
    entropy: float


class Watch:
    """Of one stage. It reads only the metrics, so a resumed run and the report find the same alarms."""

    def __init__(self, run: Path, stage: int) -> None:
        self._run, self._stage = run, stage
        self._first: list[_Reading] = []
        self._latest: deque[_Reading] = deque(maxlen=_WINDOW)
        self._raised: set[str] = set()

    def read(self, rows: Iterable[Mapping[str, Any]]) -> list[Alarm]:
        """The alarms that these further rows raise. Each kind is raised once."""
        alarms = []
        for row in rows:
            if row.get("stage") != self._stage or not {"reward", "training_reward", "entropy"} <= row.keys():
                continue
            reading = _Reading(row["reward"], row["training_reward"] - row["reward"], row["entropy"])
            (self._first if len(self._first) < _WINDOW else self._latest).append(reading)
            if len(self._latest) < _WINDOW or fmean(each.score for each in self._latest) >= _MASTERED:
                continue
            for kind, sign in (("reward_hacking", _hacking), ("entropy_collapse", _collapse)):
                if kind not in self._raised and (sentence := sign(self._first, self._latest)):
                    self._raised.add(kind)
                    alarms.append(self._alarm(kind, row["step"], sentence))
        return alarms

    def _alarm(self, kind: str, step: int, sentence: str) -> Alarm:
        # Only a sample of episodes is kept, so the alarm's own step may have no failure to show.
        kept = (each.step or 0 for each in read_episodes(self._run, self._stage) if each.status == "failed")
        example = max((number for number in kept if number <= step), default=None)
        return Alarm(kind=kind, stage=self._stage, step=step, sentence=sentence, example_step=example)


def examples_command(alarm: Alarm, run: str | Path) -> str:
    failures = f" --step {alarm.example_step} --status failed" if alarm.example_step else ""
    return f"weightloop episodes {shlex.quote(str(run))} --stage {alarm.stage}{failures}"


def _hacking(first: Sequence[_Reading], latest: Sequence[_Reading]) -> str | None:
    before, now = _mean(first), _mean(latest)
    error = sqrt(sum(variance(each.shaping for each in window) for window in (first, latest)) / _WINDOW)
    if now.shaping - before.shaping < max(_LEAST_RISE, _STANDARD_ERRORS * error) or now.score > before.score + _NO_GAIN:
        return None
    return (
        f"The rewards may be hacked: step and shaping rewards rose from {before.shaping:.2f} to {now.shaping:.2f}, "
        f"while the verified score went from {before.score:.0%} to {now.score:.0%}."
    )


def _collapse(first: Sequence[_Reading], latest: Sequence[_Reading]) -> str | None:
    before, now = _mean(first), _mean(latest)
    if now.entropy >= min(_COLLAPSED_SHARE * before.entropy, _COLLAPSED_NATS):
        return None
    return (
        f"Entropy has collapsed, from {before.entropy:.2g} to {now.entropy:.2g} nats a token, with the verified score "
        f"at {now.score:.0%}: the policy has all but stopped trying other answers."
    )


def _mean(readings: Sequence[_Reading]) -> _Reading:
    return _Reading(*map(fmean, zip(*readings, strict=True)))
