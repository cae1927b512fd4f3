"""A run's start against its `latest` on the test split."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from ..gate.evidence import Gain
from ..gate.statistics import mean_interval, paired_gain
from ..lineage.checkpoints import checkpoint_in
from ..lineage.folder import RunFolder
from ..lineage.records import Record
from .scores import ScoredTask, by_group, changed, read_scores

_EXAMPLES = 6

Pair = tuple[ScoredTask, ScoredTask]


@dataclass(frozen=True)
class Side:
    score: float
    low: float
    high: float
    tokens: float


@dataclass(frozen=True)
class Figures:
    tasks: int
    before: Side
    after: Side
    gain: Gain


@dataclass(frozen=True)
class Changes:
    count: int
    examples: list[Pair]
    """From different groups, since paraphrases would tell the same story twice."""


@dataclass(frozen=True)
class Comparison:
    checkpoint: str | None
    """None when nothing was accepted, and then both sides are the start."""
    overall: Figures
    sources: dict[str, Figures]
    samples: int
    fixed: Changes
    broken: Changes


def compare_on_test(folder: RunFolder, latest: Record | None, number: int = 1) -> Comparison | None:
    """None until the run of that number has scored the test split, which it does last."""
    start = checkpoint_in(folder, folder.baseline(folder.run(number))).version
    scored = read_scores(folder, number, "test", [start, latest.policy.adapter_version if latest else start])
    if scored is None:
        return None
    before, after = scored
    return Comparison(
        checkpoint=latest.name if latest else None,
        overall=_figures(before, after),
        sources={
            name: _figures([r for r in before if r.source == name], [r for r in after if r.source == name])
            for name in sorted({r.source for r in before} & {r.source for r in after} - {""})
        },
        samples=len(after[0].scores),
        fixed=_changes(changed(before, after, "fixed")),
        broken=_changes(changed(before, after, "broken")),
    )


def _figures(before: Sequence[ScoredTask], after: Sequence[ScoredTask]) -> Figures:
    gain = paired_gain(by_group(after), by_group(before))
    return Figures(len(after), _side(gain.before, before), _side(gain.after, after), gain)


def _side(score: float, results: Sequence[ScoredTask]) -> Side:
    _, low, high = mean_interval(by_group(results))
    return Side(score, low, high, fmean(result.tokens for result in results))


def _changes(pairs: list[Pair]) -> Changes:
    """Sources take turns, so that a large one does not hide what changed in a small one."""
    sources: dict[str, dict[str, Pair]] = {}
    for pair in pairs:
        sources.setdefault(pair[0].source, {}).setdefault(pair[0].group, pair)
    ranked = [ranked for groups in sources.values() for ranked in enumerate(groups.values())]
    return Changes(len(pairs), [pair for _, pair in sorted(ranked, key=lambda each: each[0])[:_EXAMPLES]])
