"""A run's metrics as charts whose size does not grow with its steps. Positions are percentages of a chart."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean
from typing import Any

from ..credit.budgets import COSTS, TOKENS

_POINTS = 160
_LINES = 6
_MARKED_SPACING = 4
_NAMED_STAGE_WIDTH = 14
_LARGEST = 1e100
_KINDS = {"star": "STaR", "grpo": "GRPO"}

Point = tuple[float, float]


@dataclass(frozen=True)
class Line:
    label: str
    last: str
    path: str
    spread: str
    """The outline of the lowest and highest values, where a point stands for several steps."""
    marks: list[Point]


@dataclass(frozen=True)
class Band:
    name: str
    left: float
    width: float


@dataclass(frozen=True)
class Chart:
    title: str
    note: str
    lines: list[Line]
    levels: list[tuple[float, str]]
    stages: list[Band]
    steps: tuple[int, int]
    rule: tuple[float, str] | None


class History:
    """Every number in the metrics, by key."""

    def __init__(self, rows: Iterable[Mapping[str, Any]]) -> None:
        self.series: dict[str, list[tuple[int, float]]] = defaultdict(list)
        self.not_finite: dict[str, int] = defaultdict(int)
        self.stage_at: dict[int, tuple[object, str]] = {}
        self.last: Mapping[str, Any] = {}
        for self.last in rows:
            step = self.last["step"]
            self.stage_at[step] = (self.last.get("stage"), _KINDS.get(str(self.last.get("kind")), ""))
            for key, value in self.last.items():
                if isinstance(value, int | float):
                    if abs(value) < _LARGEST:
                        self.series[key].append((step, value))
                    else:
                        self.not_finite[key] += 1

    def total(self, key: str) -> float:
        return math.fsum(value for _, value in self.series.get(key, ()))

    def under(self, prefix: str) -> dict[str, str]:
        return {key: key.removeprefix(prefix) for key in sorted(self.series) if key.startswith(prefix)}


def charts(history: History, grpo: Mapping[str, Any]) -> list[Chart]:
    rewards = {"reward": "mean score (GRPO)", "solved": "tasks solved without a hint (STaR)"}
    components = {"step_score": "step score"} | history.under("rewards/")
    by_source = history.under("reward/") or history.under("solved/")
    targets = {cost: grpo.get(cost.target_key) for cost in COSTS}
    others = {cost: target for cost, target in targets.items() if target and cost is not TOKENS}
    prices = {cost.multiplier_key: f"λ of {cost.unit}" for cost in COSTS if targets[cost]} or {"multiplier": "λ"}
    no_target = "" if any(targets.values()) else " This run has no target."
    found = [
        _chart(history, "Reward", "On training tasks.", rewards, share=True),
        _chart(history, "Reward by source", "On each source's training tasks.", by_source, share=True),
        _chart(history, "Cost", "Sampled tokens in an episode.", {"episode_tokens": "tokens"}, rule=targets[TOKENS]),
        *(
            _chart(history, f"Cost: {cost.unit}", "The mean of an episode.", {cost.mean_key: cost.unit}, rule=target)
            for cost, target in others.items()
        ),
        _chart(history, "Multiplier λ", f"The price of a cost; 0 within its target.{no_target}", prices),
        _chart(history, "Entropy", "The mean surprisal of sampled tokens, in nats.", {"entropy": "entropy"}),
        _chart(history, "Sampler gap", "Sampler against learner, in log-probs.", {"sampler_gap": "gap"}),
        _chart(history, "Loss", "Each kind of stage has its own.", {"loss": "loss"}),
        _chart(history, "Reward components", "Means, before their weights.", components),
    ]
    return [chart for chart in found if chart]


def _chart(
    history: History, title: str, note: str, labels: Mapping[str, str], share: bool = False, rule: float | None = None
) -> Chart | None:
    present = [key for key in labels if history.series.get(key)]
    if not present:
        return None
    series = {key: history.series[key] for key in present[:_LINES]}
    first, last = min(points[0][0] for points in series.values()), max(points[-1][0] for points in series.values())
    values = [value for points in series.values() for _, value in points] + [0, rule or 0, float(share)]
    levels = _levels(min(values), max(values))
    width = max(math.ceil((last - first + 1) / _POINTS), 1)

    def x(step: float) -> float:
        return round(100 * (step - first + 0.5) / max(last - first + 1, 1), 2)

    def y(value: float) -> float:
        return round(100 * (levels[-1] - value) / (levels[-1] - levels[0]), 1)

    def text(value: float) -> str:
        return f"{value:.0%}" if share else f"{value:,.0f}" if 1000 <= abs(value) < 1e6 else f"{value:.3g}"

    lines = []
    for key, points in series.items():
        path, spread, marks = "", "", []
        # A line breaks between stages, since the next may start from other weights.
        for _, stretch in groupby(points, lambda point: history.stage_at[point[0]]):
            bins = [
                tuple(zip(*members, strict=True))
                for _, members in groupby(stretch, lambda point: (point[0] - first) // width)
            ]
            middle = [(x(fmean(steps)), y(fmean(values))) for steps, values in bins]
            path += _path(middle)
            if width > 1:
                top, bottom = ([(x(fmean(steps)), y(edge(values))) for steps, values in bins] for edge in (max, min))
                spread += _path([*top, *reversed(bottom)]) + "Z"
            marks += middle if middle[-1][0] - middle[0][0] >= _MARKED_SPACING * (len(middle) - 1) else []
        lines.append(Line(labels[key], text(points[-1][1]), path, spread, marks))
    stages = []
    for (_, name), group in groupby((s for s in history.stage_at if first <= s <= last), history.stage_at.__getitem__):
        steps = list(group)
        left, right = x(steps[0] - 0.5), x(steps[-1] + 0.5)
        stages.append(Band(name if right - left >= _NAMED_STAGE_WIDTH else "", left, round(right - left, 2)))
    if len(present) > _LINES:
        note += f" {len(present) - _LINES} more are in metrics.jsonl."
    if skipped := sum(history.not_finite[key] for key in series):
        note += f" Not finite, and so not drawn: {skipped:,}."
    ruled = (y(rule), f"target {text(rule)}") if rule else None
    return Chart(title, note, lines, [(y(level), text(level)) for level in levels], stages, (first, last), ruled)


def _path(points: list[Point]) -> str:
    return "M" + " ".join(f"{x:g},{y:g}" for x, y in points)


def _levels(low: float, high: float) -> list[float]:
    """A few round values that span the range."""
    if high - low < 1 / _LARGEST:
        return [0, 0.5, 1]
    unit = 10 ** math.floor(math.log10((high - low) / 4))
    step = next(size * unit for size in (1, 2, 2.5, 5, 10, 20) if 4 * size * unit >= high - low)
    return [number * step for number in range(math.floor(low / step), math.ceil(high / step) + 1)]
